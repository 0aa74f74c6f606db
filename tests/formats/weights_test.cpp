#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>
#include <sstream>

#include "base/file.hpp"
#include "base/sha256.hpp"
#include "formats/encode.hpp"
#include "formats/grids.hpp"
#include "formats/recode.hpp"
#include "formats/types/trellis.hpp"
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
    if (info.type == Q2_0 || info.type == NVFP4 || info.type == I8) continue;  // which it lacks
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

std::vector<std::byte> from_hex(const std::string& digits) {
  std::vector<std::byte> bytes;
  for (size_t i = 0; i < digits.size(); i += 2)
    bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(i, 2), nullptr, 16)));
  return bytes;
}

// The hashes are of llama.cpp's output for NVFP4, and of AgentionAI's for blocks of real Gyro
// files.
TEST(Decoders, PublishedBlocksEqualTheirReferences) {
  const struct {
    WeightType type;
    const char* block;
    const char* hash;
  } cases[] = {
      {NVFP4, "38407e038091a2b3c4d5e6f71032547698badcfe71f20000000000a90123456789abcdef",
       "ccb20cba8319824d187610565e3fa8cd7b8da4e5099c990e23c697092f2be0a7"},
      {TQ2_T, "1c220ad49b07ac2d9fb123198e86bdf801d31abf93783c0a146d9087c73006ce5653",
       "8be8364c76b72bf181fdfee677e149a2041ae8f3ad7ce258e78ec6f741260bec"},
      {TQK6, "6b23d91018efffcb05659dd4a691fd6147d6a9d852881a8bd11c",
       "5b5a59cf10a3bff97e1b776902b6163e5a1da99ec95de29a46b534f7b837fc88"},
      {TQK7, "b92387b6d863c82295efb6bf72860a8c1ce859826f54aef88814799ec084",
       "5c7b7fed852d52fee3a9098dd4f56931e9915f6ddde6c32b39518646a3f748d9"},
      {TQP5, "3d23b0711d1dd588851dac29d343b69e112805a55ff197f81ff8666dcfdae54be6ed53d4a2eb4a5df3d3",
       "d41aeedd020cf602ca16f3cdf63d1b5eb7edf1bc990a6c68f7beb219690b02aa"},
      {TQP6,
       "d3223bdc51154e2298e528367321b6eb99d7b2cde41bcf58e43b6a2dc28f34abe5736df74ef85e886f86"
       "de414375c608cda3",
       "25bf708f76bde86376f553b9c70487126a8f1a8c64433d893e42ef19313ccfa7"},
      {TQP7,
       "b922dcbd2be5e67ea403c0415335f46cab75a29362d600cdc1c473a1b9480d07de5b92473a3acb7b24ed"
       "d9c4ff85bee2928163169d459858d7b7",
       "57a575a11a7d6aaa116fa8cdb2b37c12b5a32cebe82365fc7dd59a41533c4b90"},
  };
  for (const auto& [type, block, hash] : cases) {
    const auto values = decode(type, from_hex(block));
    EXPECT_EQ(sha256(std::as_bytes(std::span(values))), hash) << type_info(type).name;
  }
}

TEST(Decoders, Nvfp4TakesANanScaleForZeroAndIgnoresAScalesSign) {
  const auto values = decode(NVFP4, from_hex("7fb8ff01" + std::string(64, '2')));
  EXPECT_THAT((std::array{values[0], values[16], values[32], values[48]}),
              testing::ElementsAre(0, 1, 480, 0x1p-9F));
}

TEST(Trellis, CodebookIsTheSpecificationsAndItsRoundingSmall) {
  const std::span<const float> exact = trellis_codebook();
  EXPECT_EQ(sha256(encode_floats(F16, exact)),
            "ee481f151d8947ce8b08817fdf89d0a56d647b6435ceb3df0f079ea748e0e588");
  std::vector<float> errors = decode(I8, std::as_bytes(grid_words(TQK6)));
  for (size_t i = 0; i < errors.size(); ++i) {
    errors[i] = errors[i] * types::kTrellisUnit - exact[i];
    ASSERT_LE(std::abs(errors[i]), types::kTrellisUnit / 2);
  }
  EXPECT_NEAR(rms(errors) / rms({exact.begin(), exact.end()}), 0.0084, 0.0001);  // as in the docs
}

// From the specification's worked example.
TEST(Trellis, TheRingWraps) {
  const auto values = decode(TQK4, from_hex("003c0718293a4b5c6d7e8fa0b1c2d3e4f506"));
  EXPECT_NEAR(values[0], 0.986816, 1e-6);
  EXPECT_NEAR(values[3], 0.653809, 1e-6);
  EXPECT_NEAR(values[15], 3.388672, 1e-6);
}

TEST(Recoding, LosesNothingButTheCodebooksRounding) {
  for (const TypeInfo& info : expert_types()) {
    if (!is_trellis(info.type) && !fits_q8_0(info.type)) continue;
    const RandomMatrix random(info.type, 5, 384, 1);
    const Matrix weights = random.matrix();
    std::vector<std::byte> bytes(bytes_of(Q8_0, 5 * 384));
    EXPECT_EQ(recode_as_q8_0(weights, bytes.data()).bytes(), bytes.size());
    const auto expected = decode(info.type, {weights.data, weights.bytes()});
    const auto found = decode(Q8_0, bytes);
    const float unit = is_trellis(info.type) ? types::kTrellisUnit : 1;
    for (size_t i = 0; i < found.size(); ++i) {
      const float scale = f16_to_float(load<uint16_t>(&bytes[bytes_of(Q8_0, i)]));
      ASSERT_NEAR(found[i] * unit, expected[i], unit == 1 ? 0 : std::abs(scale) * unit * 0.501F)
          << info.name << " at " << i;
    }
  }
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
