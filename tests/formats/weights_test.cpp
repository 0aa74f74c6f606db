#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>
#include <sstream>

#include "base/file.hpp"
#include "base/sha256.hpp"
#include "formats/encode.hpp"
#include "formats/types/floats.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"

namespace lode::test {
namespace {

using enum WeightType;

std::vector<float> decode(WeightType type, std::span<const std::byte> bytes) {
  const TypeInfo& info = type_info(type);
  std::vector<float> values(bytes.size() / info.block_bytes * info.block_weights);
  dequantise(type, bytes.data(), values);
  return values;
}

double rms(const std::vector<float>& values) {
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return std::sqrt(squares / static_cast<double>(values.size()));
}

// tools/hash_decoders.py wrote the hashes.
TEST(Decoders, EqualThoseOfPythonGguf) {
  std::map<std::string, std::string> hashes;
  std::istringstream lines(read_file(data_folder() / "decoder_hashes.txt"));
  for (std::string name; lines >> name;) lines >> hashes[name];

  for (const TypeInfo& info : all_weight_types()) {
    if (info.type == Q2_0 || info.type == I8) continue;  // which it cannot decode
    Random random(static_cast<uint64_t>(info.type));
    auto values = decode(info.type, random.bytes(bytes_of(info.type, 1 << 18)));
    for (float& value : values) value = std::isfinite(value) ? value + 0 : INFINITY;
    EXPECT_EQ(sha256(std::as_bytes(std::span(values))), hashes[std::string(info.name)])
        << info.name;
  }
}

TEST(Decoders, TwoBitBlockEqualsGgmls) {
  constexpr uint8_t kBlock[] = {0x00, 0xb8, 0xe4, 0x1b, 0x00, 0xff, 0x55, 0xaa, 0x9c,
                                0x36, 0x6f, 0xd2, 0x07, 0x81, 0x43, 0xe5, 0xb8, 0x7a};
  const auto values = decode(Q2_0, std::as_bytes(std::span(kBlock)));
  EXPECT_EQ(sha256(std::as_bytes(std::span(values))),
            "b03c0f9bdfbca7ef700d75ceba9a637c40d024057fbb5d1d3fdb262728361011");
}

TEST(Decoders, BytesAreSigned) {
  constexpr uint8_t kBytes[] = {0, 127, 128, 255};
  EXPECT_THAT(decode(I8, std::as_bytes(std::span(kBytes))), testing::ElementsAre(0, 127, -128, -1));
}

TEST(Floats, NarrowingRoundsToNearestEven) {
  const auto check = [](auto widen, auto narrow, uint16_t largest) {
    for (uint16_t bits = 0; bits < largest; ++bits) {
      const float low = widen(bits);
      const float high = widen(bits + 1);
      const float middle = low + (high - low) / 2;
      ASSERT_EQ(narrow(-low), bits | 0x8000);
      ASSERT_EQ(narrow(std::nextafter(middle, low)), bits);
      ASSERT_EQ(narrow(middle), bits + bits % 2);
      ASSERT_EQ(narrow(std::nextafter(middle, high)), bits + 1);
    }
    EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
    EXPECT_EQ(widen(narrow(INFINITY)), INFINITY);
  };
  check([](uint16_t b) { return f16_to_float(b); }, [](float v) { return float_to_f16(v); },
        0x7BFF);
  check([](uint16_t b) { return bf16_to_float(b); }, [](float v) { return float_to_bf16(v); },
        0x7F7F);
}

TEST(Encoders, LoseNoMoreThanTheirBitsMust) {
  const std::map<WeightType, double> limits = {
      {F32, 0}, {F16, 2.5e-4}, {BF16, 2e-3}, {Q8_0, 5.2e-3}, {Q4_0, 0.078}};
  for (const auto& [type, limit] : limits) {
    for (const float deviation : {0.02F, 1.0F, 900.0F}) {
      const auto values = Random(1).normals(1 << 14, deviation);
      auto errors = decode(type, encode_floats(type, values));
      for (size_t i = 0; i < values.size(); ++i) errors[i] -= values[i];
      EXPECT_LE(rms(errors) / deviation, limit) << type_info(type).name << " at " << deviation;
    }
  }
}

TEST(Encoders, KeepZeroTinyAndHugeBlocksFinite) {
  for (const WeightType type : {Q8_0, Q4_0}) {
    for (const float value : {0.0F, 1e-40F, -1e-9F, 3e38F, -3e38F}) {
      for (const float decoded : decode(type, encode_floats(type, std::vector(32, value)))) {
        ASSERT_TRUE(std::abs(decoded) <= std::abs(value) && decoded * value >= 0) << value;
      }
    }
  }
}

// Tests of the kernels rely on this.
TEST(RandomWeights, AreCentredAndScaled) {
  for (const TypeInfo& info : all_weight_types()) {
    if (info.type == I8) continue;
    Random random(3);
    const auto values = decode(info.type, random_weights(info.type, 1 << 16, 0.05F, random));
    EXPECT_NEAR(rms(values), 0.05, 0.008) << info.name;
    EXPECT_NEAR(std::reduce(values.begin(), values.end()) / (1 << 16), 0, 0.004) << info.name;
  }
}

}  // namespace
}  // namespace lode::test
