// Products of an expert's rows, straight from the file's blocks, in the GPU's order.
#include <algorithm>

#include "cpu/experts.hpp"
#include "cpu/kernels/strip_bits.hpp"
#include "cpu/kernels/strip_grids.hpp"

LODE_BEGIN_KERNELS
namespace {

/// How far ahead of the product the weights are fetched, in bytes.
constexpr int kLookAhead = 4096;

/// Fetches some rows in the order of their addresses, and then what the thread reads next. It keeps
/// off the rows that follow in memory, which are another thread's.
class Fetcher {
 public:
  LODE_INLINE Fetcher(const std::byte* rows, size_t bytes, const std::byte* next)
      : at_(rows), end_(rows + bytes), next_(next != nullptr ? next : rows) {
    for (int i = 0; i < kLookAhead; i += 256) advance(256);
  }

  LODE_INLINE void advance(int bytes) {
    prefetch(at_, 0, bytes);
    at_ += bytes;
    if (at_ < end_) return;
    at_ = next_;
    end_ = next_ + kLookAhead;
  }

 private:
  const std::byte* at_;
  const std::byte* end_;
  const std::byte* next_;
};

/// The input of kStripRows strips in turn. Each has four lanes of every field.
struct InputTile {
  Words codes[kSteps];
  Floats scales;
  Ints corrections[2];  // by run: the sum of its codes, times minus the weights' zero point
  Floats totals[2];
};

constexpr int kTileGroups = kStripRows * kStripGroups;
static_assert(sizeof(InputTile) * kExpertUses * kWidestVector <=
              expert_workspace_bytes(1) * kTileGroups);

/// Writes tiles that are `stride` apart. Zeros fill the last.
void arrange_input(const CodeGroup* groups, int count, int runs, int zero, Order order,
                   InputTile* tile, size_t stride) {
  const uint32_t steps[] = {weights_of(order, 0), weights_of(order, 1), weights_of(order, 2),
                            weights_of(order, 3)};
  const Words picks = load_repeated(reinterpret_cast<const std::byte*>(steps));
  CodeGroup padded[kTileGroups];
  for (; count > 0; count -= kTileGroups, groups += kTileGroups, tile += stride) {
    if (count < kTileGroups) {
      std::fill(std::copy_n(groups, count, padded), std::end(padded), CodeGroup{});
    }
    const auto* const first =
        reinterpret_cast<const std::byte*>(count < kTileGroups ? padded : groups);
    Ints sums[2];
    LODE_UNROLL
    for (int half = 0; half < 2; ++half) {
      Words by_group[kStripGroups];
      LODE_UNROLL
      for (int group = 0; group < kStripGroups; ++group) {
        const std::byte* const own = first + group * sizeof(CodeGroup) + 16 * half;
        by_group[group] =
            shuffle_bytes(load_quarters(own, kStripGroups * sizeof(CodeGroup)), picks);
      }
      Words codes[4];
      transpose(by_group, codes);
      Ints sum = Dot<1>::start(Ints{});
      LODE_UNROLL
      for (int i = 0; i < 4; ++i) {
        tile->codes[4 * half + i] = codes[i];
        sum = Dot<1>::add(sum, Words{} + 0x01010101, as<Ints>(codes[i]));
      }
      sums[half] = Dot<1>::finish(sum, Ints{}) * -zero;
    }
    Words factors[4];
    load_transposed(first + offsetof(CodeGroup, scale), sizeof(CodeGroup), factors);
    tile->scales = as<Floats>(factors[0]);
    tile->corrections[0] = runs == 1 ? sums[0] + sums[1] : sums[0];
    tile->corrections[1] = sums[1];
    tile->totals[0] = as<Floats>(runs == 1 ? factors[1] : factors[2]);
    tile->totals[1] = as<Floats>(factors[3]);
  }
}

/// Within each four lanes, gives each the value of the one before it, and the first the last's.
LODE_INLINE Floats pass_on(Floats chains) {
  constexpr ByGroup kBytes = {0x0F0E0D0C, 0x03020100, 0x07060504, 0x0B0A0908};
  return as<Floats>(shuffle_bytes(as<Words>(chains), lanes<kBytes>()));
}

/// The input is the `place`-th strip's of its tile. A row's one chain visits its four lanes in
/// turn, and rests in the last.
template <class Decoded>
LODE_INLINE Floats add_strip(Floats chains, const Decoded& strip, const InputTile& input,
                             unsigned place, bool one_chain) {
  using Product = Dot<Decoded::kBits>;
  constexpr int kRuns = Decoded::kRuns;
  const auto own = [&]<class Field>(const Field& field) {
    return reinterpret_cast<const std::byte*>(&field) + 16 * place;
  };
  Floats products[kRuns];
  LODE_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    const auto correction = as<Ints>(load_repeated(own(input.corrections[run])));
    Ints dot = Product::start(correction);
    LODE_UNROLL
    for (int step = run * kSteps / kRuns; step < (run + 1) * kSteps / kRuns; ++step) {
      dot = Product::add(dot, strip.codes[step], as<Ints>(load_repeated(own(input.codes[step]))));
    }
    products[run] = to_floats(Product::finish(dot, correction)) * strip.scales[run];
  }
#pragma GCC unroll 1
  for (int visit = 0; visit < kStripGroups; ++visit) {
    if (one_chain) [[unlikely]]
      chains = pass_on(chains);
    LODE_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      chains = fused(products[run], as<Floats>(load_repeated(own(input.scales))), chains);
      if constexpr (Decoded::kHasOffset) {
        const auto totals = as<Floats>(load_repeated(own(input.totals[run])));
        chains = fused(strip.offsets[run], totals, chains);
      }
    }
    if (!one_chain) [[likely]]
      break;
  }
  return chains;
}

/// Adds a row's `index`-th strip to the chains of each of `count` uses.
LODE_INLINE void add_to_all(const auto& strip, unsigned index, const InputTile* tiles, size_t count,
                            bool one_chain, Floats* chains) {
  const InputTile* const inputs = tiles + index / kStripRows * count;
#pragma GCC unroll 1
  for (size_t i = 0; i < count; ++i) {
    chains[i] = add_strip(chains[i], strip, inputs[i], index % kStripRows, one_chain);
  }
}

/// Adds each row's (chain 0 + chain 2) + (chain 1 + chain 3) to `out`, or starts it.
LODE_INLINE void add_part(Floats chains, bool starts, float* out) {
  const auto bits = as<Words>(chains);
  const auto halves = as<Words>(as<Floats>(zip_low(bits, bits)) + as<Floats>(zip_high(bits, bits)));
  const Floats sums = as<Floats>(halves) + as<Floats>(zip_high(halves, halves));
  LODE_UNROLL
  for (int row = 0; row < kStripRows; ++row) {
    out[row] = starts ? sums[4 * row] : out[row] + sums[4 * row];
  }
}

LODE_INLINE void store_chain(Floats chains, float* out) {
  LODE_UNROLL
  for (int row = 0; row < kStripRows; ++row) out[row] = chains[4 * row + 3];
}

/// Most misses are `Lone`: of one row of a window. Their chains then stay in a register.
template <class Decoder, bool Lone>
void multiply_rows(const Matrix& rows, int parts, std::span<const ExpertUse> uses,
                   const std::byte* next, InputTile* tiles) {
  using Decoded = decltype(decode<0>(Patch<Decoder>{}));
  constexpr int kGroups = Patch<Decoder>::kGroups;
  constexpr int kStrips = kGroups / kStripGroups;
  constexpr int kPatchBytes = Patch<Decoder>::kBytes;
  const size_t row_bytes = static_cast<size_t>(rows.columns) / Decoder::kWeights * Decoder::kBytes;
  const int groups = rows.columns / kGroup;
  const int patches = ceil_div(groups, kGroups);
  const bool one_chain = !Lone && parts == kOneChain;
  const int part_patches = one_chain ? patches : ceil_div(patches, parts);
  const size_t count = Lone ? 1 : uses.size();
  const Points* const points = Points::of<Decoder>();

  Fetcher fetcher(rows.data, rows.rows * row_bytes, next);
  for (size_t i = 0; i < count; ++i) {
    arrange_input(uses[i].input, groups, Decoded::kRuns, Decoded::kZero, Decoded::kOrder, tiles + i,
                  count);
  }

  std::byte padded[kStripRows][kPatchBytes] = {};  // for a last patch that is not whole
  Floats chains[Lone ? 1 : kExpertUses] = {};
  for (int row = 0; row < rows.rows; row += kStripRows) {
    for (int first = 0; first < patches; first += part_patches) {
      for (int patch = first; patch < std::min(first + part_patches, patches); ++patch) {
        fetcher.advance(kStripRows * kPatchBytes);
        Patch<Decoder> bytes{rows.data + row * row_bytes + patch * kPatchBytes, row_bytes, points};
        if (kGroups * kGroup > Decoder::kWeights && (patch + 1) * kGroups > groups) [[unlikely]] {
          for (int i = 0; i < kStripRows; ++i) {
            std::memcpy(padded[i], bytes.first + i * row_bytes, row_bytes % kPatchBytes);
          }
          bytes = {padded[0], kPatchBytes, points};
        }
        add_to_all(decode<0>(bytes), patch * kStrips, tiles, count, one_chain, chains);
        if constexpr (kStrips == 2)
          add_to_all(decode<1>(bytes), 2 * patch + 1, tiles, count, one_chain, chains);
      }
#pragma GCC unroll 1
      for (size_t i = 0; i < count; ++i) {
        float* const out = uses[i].out + row;
        one_chain ? store_chain(chains[i], out) : add_part(chains[i], first == 0, out);
        chains[i] = Floats{};
      }
    }
  }
}

}  // namespace

void multiply_expert(const Matrix& rows, int parts, std::span<const ExpertUse> uses,
                     const std::byte* next, std::byte* workspace) {
  with_decoder(rows.type, [&]<class Decoder>(Decoder) {
    if constexpr (Quantised<Decoder>) {
      const bool lone = uses.size() == 1 && parts != kOneChain;
      (lone ? multiply_rows<Decoder, true>
            : multiply_rows<Decoder, false>)(rows, parts, uses, next,
                                             reinterpret_cast<InputTile*>(workspace));
    }
  });
}

LODE_END_KERNELS
