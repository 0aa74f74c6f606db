#include "memory/narrowing.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "formats/types/floats.hpp"

namespace lode {
namespace {

constexpr int kWeights = 32;

struct Wide {
  uint16_t scale;
  std::array<int8_t, kWeights> codes;
};

struct Narrow {
  uint16_t scale;
  std::array<uint8_t, kWeights / 2> pairs;  // weight i below weight i + 16, each plus 8
};

/// The levels run from -8 to 7, and the code of the largest magnitude becomes -8.
Narrow narrowed(const Wide& block) {
  int16_t least = 0;
  int16_t most = 0;
  for (const int16_t code : block.codes) {
    least = std::min(least, code);
    most = std::max(most, code);
  }
  const float step = static_cast<float>(-least >= most ? least : most) / -8;
  const float inverse = step != 0 ? 1 / step : 0;
  std::array<int16_t, kWeights> levels;
  for (int i = 0; i < kWeights; ++i)
    levels[i] = static_cast<int16_t>(static_cast<float>(block.codes[i]) * inverse + 8.5F);
  for (int16_t& level : levels) level = std::min<int16_t>(level, 15);

  Narrow result{float_to_f16(f16_to_float(block.scale) * step), {}};
  for (int i = 0; i < kWeights / 2; ++i)
    result.pairs[i] = static_cast<uint8_t>(levels[i] | levels[i + kWeights / 2] << 4);
  return result;
}

}  // namespace

void narrow_q8_0(std::span<const std::byte> blocks, std::byte* out) {
  for (size_t at = 0; at < blocks.size(); at += sizeof(Wide), out += sizeof(Narrow)) {
    Wide block;
    std::memcpy(&block, &blocks[at], sizeof block);
    const Narrow result = narrowed(block);
    std::memcpy(out, &result, sizeof result);
  }
}

}  // namespace lode
