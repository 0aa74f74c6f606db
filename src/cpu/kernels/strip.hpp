// The file's blocks, decoded in registers.
//
// A strip is four consecutive groups of each of kStripRows rows. Every four lanes follow one row,
// and each of those one group, so a lane's sum is one of the chains of ops/expert_order.hpp. A
// patch has one strip or two. For each type, `decode<Half>(patch)` does in all lanes what
// the decoder in formats/types does for one group, and that file has the layout.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/kernels/simd.hpp"
#include "formats/decoders.hpp"
#include "ops/expert_order.hpp"

LODE_BEGIN_KERNELS

inline constexpr int kStripRows = kLanes / 4;
inline constexpr int kStripGroups = 4;

/// Which of a group's weights the bytes of step s are.
enum class Order : uint8_t {
  kInTurn,      // 4 s + byte
  kInPairs,     // within each 8: 0, 1, 4 and 5, and then 2, 3, 6 and 7
  kTransposed,  // within each 16: s + 4 byte
};

/// For the bytes of one of the first four steps, the numbers of their weights.
constexpr uint32_t weights_of(Order order, int step) {
  if (order == Order::kInTurn) return 0x03020100 + 0x04040404 * step;
  if (order == Order::kTransposed) return 0x0C080400 + 0x01010101 * step;
  return 0x05040100 + 0x02020202 * (step % 2) + 0x08080808 * (step / 2);
}

/// A weight is `scale * (code - Zero) + offset`, with an unsigned code of `Bits` bits.
template <class Decoder, int Bits = Decoder::kCodeBits, int Zero = Decoder::kZero,
          Order CodeOrder = Order::kInTurn>
struct Strip {
  static constexpr int kRuns = kGroup / Decoder::kRun;
  static constexpr bool kHasOffset = Decoder::kHasOffset;
  static constexpr int kBits = Bits;
  static constexpr int kZero = Zero;
  static constexpr Order kOrder = CodeOrder;

  Words codes[kSteps];
  Floats scales[kRuns];
  Floats offsets[kRuns];
};

/// A number for each group of a strip.
using ByGroup = std::array<int, kStripGroups>;

constexpr ByGroup from(int first, int apart = 0) {
  return {first, first + apart, first + 2 * apart, first + 3 * apart};
}

/// Groups 0 and 1 share a number, and so do 2 and 3.
constexpr ByGroup in_pairs(int first, int second) { return {first, first, second, second}; }

template <ByGroup Values, size_t... Lane>
LODE_INLINE Words lanes(std::index_sequence<Lane...> /*all*/) {
  return Words{static_cast<uint32_t>(Values[Lane % kStripGroups])...};
}

/// In each lane, its group's number.
template <ByGroup Values>
LODE_INLINE Words lanes() {
  return lanes<Values>(std::make_index_sequence<kLanes>());
}

constexpr uint32_t in_each_byte(uint32_t value) { return value * 0x01010101; }

/// Plus an index, the word with which shuffle_bytes gives a lane that byte, and zeros above it.
inline constexpr int kOneByte = static_cast<int>(0x80808000);

using Bytes = uint8_t __attribute__((vector_size(sizeof(Words))));

/// `bits` has one for each weight of a group. Takes the bytes of a step whose bit is set from
/// `set`, and the others from `clear`.
LODE_INLINE Words choose(Words bits, int step, Words set, Words clear) {
  const Words own = shuffle_bytes(bits, lanes<from(0, 0x04040404)>() + in_each_byte(step / 2));
  const auto marks = as<Bytes>(own & (0x08040201U << step % 2 * 4));
  return as<Words>(marks != 0 ? as<Bytes>(set) : as<Bytes>(clear));
}

LODE_INLINE Floats levels(Words values, int bias = 0) { return to_floats(as<Ints>(values) - bias); }

struct Points;

/// One patch of each of kStripRows rows. Nothing outside it is read.
template <class Decoder>
struct Patch {
  static constexpr int kGroups = patch_groups(Decoder::kWeights);
  static constexpr int kBytes = kGroups * kGroup / Decoder::kWeights * Decoder::kBytes;

  const std::byte* first;
  size_t stride;
  const Points* points;  // where the type has a grid

  /// Each row's 16 bytes from `offset`.
  LODE_INLINE Words chunk(int offset) const { return load_quarters(first + offset, stride); }

  /// Two words for each group: groups 0 and 1 have theirs at `low`, and 2 and 3 at `high`.
  LODE_INLINE void two_words(int low, int high, Words (&out)[2]) const {
    const Words lower = zip_low(chunk(low), chunk(high));
    const Words upper = zip_high(chunk(low), chunk(high));
    out[0] = zip_low(lower, upper);
    out[1] = zip_high(lower, upper);
  }

  /// Four or eight words for each group.
  template <ByGroup At, int Count>
  LODE_INLINE void words(Words (&out)[Count]) const {
    LODE_UNROLL
    for (int word = 0; word < Count; word += 4) {
      const int skip = 4 * word;
      transpose(
          {chunk(At[0] + skip), chunk(At[1] + skip), chunk(At[2] + skip), chunk(At[3] + skip)},
          out + word);
    }
  }

  /// A number of up to four bytes for each group. Groups from `First` on that lie within 16 bytes
  /// share a load.
  template <int Size, ByGroup At, int First = 0>
  LODE_INLINE Words number() const {
    constexpr int kStart = std::min(At[First], kBytes - 16);
    constexpr int kEnd = end_of_chunk(At, Size, First, kStart);
    Words own = chunk(kStart);
    if constexpr (constexpr ByGroup kPicks = picks(At, Size, First, kEnd, kStart);
                  kPicks != from(0x03020100, 0x04040404)) {
      own = shuffle_bytes(own, lanes<kPicks>());
    }
    if constexpr (kEnd < kStripGroups) own |= number<Size, At, kEnd>();
    return own;
  }

  /// A binary16 number for each group.
  template <ByGroup At>
  LODE_INLINE Floats half() const {
    return low_halves(number<2, At>());
  }

 private:
  static constexpr int end_of_chunk(ByGroup at, int size, int group, int start) {
    while (group < kStripGroups && at[group] >= start && at[group] + size <= start + 16) ++group;
    return group;
  }

  /// For shuffle_bytes.
  static constexpr ByGroup picks(ByGroup at, int size, int first_group, int end, int start) {
    ByGroup all{};
    for (int group = 0; group < kStripGroups; ++group) {
      for (int byte = 0; byte < 4; ++byte) {
        const bool is_read = group >= first_group && group < end && byte < size;
        all[group] |= (is_read ? at[group] - start + byte : 0x80) << 8 * byte;
      }
    }
    return all;
  }
};

LODE_END_KERNELS
