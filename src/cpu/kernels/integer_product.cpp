// Products of panels with rounded inputs.
//
// Every result is one chain, over the runs in order, of  sum += integer dot · (scale · input
// scale). So it cannot depend on how many rows of input share the work of decoding the weights.
#include <algorithm>

#include "cpu/kernels/simd.hpp"
#include "formats/decoders.hpp"

LODE_BEGIN_KERNELS
namespace {

/// Registers of weight rows that are decoded together. Each loaded input serves all of them.
constexpr int kStrips = 2;
/// Rows of input whose dots are interleaved, to cover the instruction's latency.
constexpr int kInterleave = 4;
/// How far ahead of the product the weights are fetched, in bytes.
constexpr size_t kLookAhead = 8192;

using Sums = float[kPanelRows];

/// One run of kStrips · kLanes weight rows, in registers.
template <PanelLayout Layout>
class DecodedRun {
 public:
  LODE_INLINE DecodedRun(const std::byte* panel, const std::byte* group, int run, int first_row)
      : run_(run), first_row_(first_row) {
    LODE_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      const int row = first_row + strip * kLanes;
      LODE_UNROLL
      for (int i = 0; i < kRunSteps; ++i) {
        codes_[strip][i] = codes_of(panel, group + 4 * row, run * kRunSteps + i);
      }
      const std::byte* const factors = group + Layout.scales_at(run);
      scales_[strip] = factor_of(factors, row);
      if constexpr (Layout.offsets)
        offsets_[strip] = factor_of(factors + Layout.factor_bytes(), row);
    }
  }

  template <int Rows>
  LODE_INLINE void add_products(const RoundedGroup* inputs, Sums* sums) const {
    using Product = Dot<Layout.code_bits()>;
    Ints dots[Rows][kStrips];
    LODE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      LODE_UNROLL
      for (Ints& dot : dots[row]) dot = Product::start(correction(inputs[row]));
    }
    LODE_UNROLL
    for (int i = 0; i < kRunSteps; ++i) {
      LODE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Ints four = splat(load<int32_t>(inputs[row].codes + 4 * (run_ * kRunSteps + i)));
        LODE_UNROLL
        for (int strip = 0; strip < kStrips; ++strip) {
          dots[row][strip] = Product::add(dots[row][strip], codes_[strip][i], four);
        }
      }
    }
    LODE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const RoundedGroup& input = inputs[row];
      const float scale = input.scale;
      const float total = scale * static_cast<float>(sum_of(input));
      const Ints corrected = correction(input);
      LODE_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        float* const at = sums[row] + first_row_ + strip * kLanes;
        const Floats dot = to_floats(Product::finish(dots[row][strip], corrected));
        Floats sum = fma(dot, scales_[strip] * scale, load(at));
        if constexpr (Layout.offsets) sum = fma(offsets_[strip], splat(total), sum);
        store(at, sum);
      }
    }
  }

 private:
  static constexpr int kRunSteps = Layout.run / 4;

  template <int Bits>
  LODE_INLINE static Words field_of(const std::byte* words, int step) {
    const auto word = load<Words>(words + word_of_step(step, Bits) * kWordBytes);
    return word >> shift_of_step(step, Bits) & ((1U << Bits) - 1) * 0x01010101;
  }

  LODE_INLINE static Words codes_of(const std::byte* panel, const std::byte* words, int step) {
    Words codes = field_of<Layout.low_bits>(words, step);
    if constexpr (Layout.high_bits > 0) {
      codes |= field_of<Layout.high_bits>(words + Layout.low_bits * kWordBytes, step)
               << Layout.low_bits;
    }
    return Layout.levels ? look_up(panel, codes) : codes;
  }

  LODE_INLINE static Floats factor_of(const std::byte* factors, int row) {
    return Layout.halves ? load_halves(factors + 2 * row) : load(factors + 4 * row);
  }

  LODE_INLINE int32_t sum_of(const RoundedGroup& input) const {
    return Layout.run == kGroup ? input.sum : input.run_sums[run_];
  }

  LODE_INLINE Ints correction(const RoundedGroup& input) const {
    return splat(sum_of(input)) * -Layout.zero;
  }

  Words codes_[kStrips][kRunSteps];
  Floats scales_[kStrips];
  Floats offsets_[kStrips];
  int run_;
  int first_row_;
};

/// `Single` says that there is one row of input, whose sums can then stay in registers.
template <PanelLayout Layout, bool Single>
[[gnu::noinline]] void multiply_panel(const std::byte* panel, int groups, const InputBlock& input,
                                      Sums* __restrict sums) {
  const int rows = Single ? 1 : input.rows;
  const RoundedGroup* inputs = input.groups;
  std::memset(sums, 0, sizeof(Sums) * rows);
  for (int g = 0; g < groups; ++g, inputs += rows) {
    const std::byte* const group = panel + Layout.group_at(g);
    prefetch(group, kLookAhead, Layout.group_bytes());
    LODE_UNROLL
    for (int run = 0; run < kGroup / Layout.run; ++run) {
      for (int first = 0; first < kPanelRows; first += kStrips * kLanes) {
        const DecodedRun<Layout> weights(panel, group, run, first);
        int row = 0;
        for (; row + kInterleave <= rows; row += kInterleave) {
          weights.template add_products<kInterleave>(inputs + row, sums + row);
        }
#pragma GCC unroll 1
        for (; row < rows; ++row) weights.template add_products<1>(inputs + row, sums + row);
      }
    }
  }
}

template <PanelLayout Layout>
void multiply_as(const Weights& weights, int first, const InputBlock& input, Sums* sums,
                 const std::byte* workspace) {
  const int columns = weights.matrix.columns;
  const std::byte* const panel =
      weights.storage == Storage::kPanels
          ? weights.matrix.data + Layout.bytes(columns) * static_cast<size_t>(first / kPanelRows)
          : workspace;
  const auto multiply =
      input.rows == 1 ? multiply_panel<Layout, true> : multiply_panel<Layout, false>;
  multiply(panel, columns / kGroup, input, sums);
}

}  // namespace

void multiply_integers(const Weights& weights, int first, const InputBlock& input, float* out,
                       int stride, std::byte* workspace) {
  const Matrix& matrix = weights.matrix;
  const int count = std::min(kPanelRows, matrix.rows - first);
  if (weights.storage == Storage::kBlocks)
    pack(matrix.slice(first, count), weights.storage, workspace);

  alignas(64) Sums sums[kBlockRows];
  with_decoder(matrix.type, [&]<class Decoder>(Decoder) {
    if constexpr (Quantised<Decoder>) {
      const auto multiply = weights.storage == Storage::kPanels
                                ? multiply_as<panel_layout<Decoder>(Storage::kPanels)>
                                : multiply_as<panel_layout<Decoder>(Storage::kBlocks)>;
      multiply(weights, first, input, sums, workspace);
    }
  });
  for (int row = 0; row < input.rows; ++row, out += stride) {
    int i = 0;
    for (; i + kLanes <= count; i += kLanes) store(out + i, load(sums[row] + i));
    for (; i < count; ++i) out[i] = sums[row][i];
  }
}

LODE_END_KERNELS
