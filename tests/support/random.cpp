#include "support/random.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "formats/encode.hpp"
#include "formats/types/floats.hpp"

namespace lode::test {
namespace {

void put_half(std::byte* at, float value) {
  const uint16_t bits = float_to_f16(value);
  std::memcpy(at, &bits, sizeof bits);
}

bool has_minimum(WeightType type) {
  using enum WeightType;
  return type == Q4_1 || type == Q5_1 || type == Q2_K || type == Q4_K || type == Q5_K;
}

/// Sets a block's float16 fields: its scale and, where the type has one, its minimum's scale.
void set_scales(WeightType type, std::byte* block, float scale, float minimum) {
  using enum WeightType;
  if (type == IQ1_M) {  // a nibble at the top of each of the last four 16-bit words
    for (int i = 0; i < 4; ++i) {
      std::byte& top = block[49 + 2 * i];
      top = (top & std::byte{0x0F}) | static_cast<std::byte>(float_to_f16(scale) >> 4 * i << 4);
    }
    return;
  }
  if (type == NVFP4) {  // four FP8 numbers without a sign, which stay apart by their old bits
    for (std::byte& bits : std::span(block, 4)) {
      const float own = std::abs(scale) * (0.75F + static_cast<float>(bits & std::byte{7}) / 14);
      bits = static_cast<std::byte>((float_to_f16(own / 256) + 64) >> 7);
    }
    return;
  }
  const int fields = has_minimum(type) ? 2 : 1;
  const bool at_end = type == Q2_K || type == Q3_K || type == Q6_K;
  std::byte* field = at_end ? block + type_info(type).block_bytes - 2 * fields : block;
  put_half(field, scale);
  if (fields == 2) put_half(field + 2, minimum);
}

/// What random blocks decode to when their scale is 1.
struct UnitBlocks {
  float minimum = 0;  // which centres them on 0
  float rms = 0;
};

UnitBlocks measure(WeightType type) {
  constexpr size_t kBlocks = 64;
  const TypeInfo& info = type_info(type);
  auto blocks = Random(0).bytes(kBlocks * info.block_bytes);
  std::vector<float> values(kBlocks * info.block_weights);
  const auto sum_with = [&](float scale, float minimum) {
    for (size_t i = 0; i < kBlocks; ++i) {
      set_scales(type, &blocks[i * info.block_bytes], scale, minimum);
    }
    dequantise(type, blocks.data(), values);
    return std::accumulate(values.begin(), values.end(), 0.0);
  };
  UnitBlocks unit;
  if (has_minimum(type)) unit.minimum = static_cast<float>(-sum_with(1, 0) / sum_with(0, 1));
  sum_with(1, unit.minimum);
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  unit.rms = static_cast<float>(std::sqrt(squares / static_cast<double>(values.size())));
  return unit;
}

}  // namespace

Random::Random(uint64_t seed, std::string_view purpose) : state_(seed) {
  for (const char letter : purpose) state_ = bits() ^ static_cast<uint8_t>(letter);
}

uint64_t Random::bits() {
  uint64_t z = state_ += 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

// The sum of three uniform numbers needs no logarithm, whose last bit depends on the C library.
float Random::normal() {
  constexpr uint64_t kMask = (1 << 21) - 1;
  const uint64_t draw = bits();
  const uint64_t sum = (draw & kMask) + (draw >> 21 & kMask) + (draw >> 42 & kMask);
  return static_cast<float>(sum) * 0x1p-20F - 3;
}

std::vector<float> Random::normals(size_t count, float deviation) {
  std::vector<float> values(count);
  for (float& value : values) value = deviation * normal();
  return values;
}

std::vector<Token> Random::tokens(size_t count, int vocabulary) {
  std::vector<Token> ids(count);
  for (Token& id : ids) id = below(vocabulary);
  return ids;
}

std::vector<std::byte> Random::bytes(size_t count) {
  std::vector<std::byte> result(count);
  for (std::byte& byte : result) byte = static_cast<std::byte>(bits());
  return result;
}

std::vector<std::byte> random_weights(WeightType type, size_t count, float rms, Random& random) {
  if (type == WeightType::I8) return random.bytes(count);
  const TypeInfo& info = type_info(type);
  if (!info.quantised()) return encode_floats(type, random.normals(count, rms));
  const UnitBlocks unit = measure(type);
  auto blocks = random.bytes(bytes_of(type, count));
  for (size_t at = 0; at < blocks.size(); at += info.block_bytes) {
    float scale = rms / unit.rms * (0.5F + random.uniform());
    if (!has_minimum(type) && random.below(2) == 0) scale = -scale;  // codes are not centred on 0
    set_scales(type, &blocks[at], scale, scale * unit.minimum);
  }
  return blocks;
}

std::vector<std::byte> encode_floats(WeightType type, std::span<const float> values) {
  std::vector<std::byte> bytes(bytes_of(type, values.size()));
  encode_weights(type, values, bytes.data());
  return bytes;
}

RandomMatrix::RandomMatrix(WeightType type, int rows, int columns, uint64_t seed, int count)
    : type_(type), rows_(rows), columns_(columns), count_(count) {
  Random random(seed, "matrix");
  bytes_ = random_weights(type, static_cast<size_t>(rows) * columns * count,
                          1 / std::sqrt(static_cast<float>(columns)), random);
}

}  // namespace lode::test
