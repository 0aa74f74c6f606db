// Seeded test data, the same on every machine and with every standard library.
#pragma once

#include <string_view>
#include <vector>

#include "base/portable.hpp"
#include "formats/matrix.hpp"

namespace lode::test {

/// SplitMix64.
class Random {
 public:
  /// Each `purpose` gives another stream from the same seed.
  explicit Random(uint64_t seed, std::string_view purpose = "");

  uint64_t bits();
  /// From 0 to `count` - 1.
  int below(int count) { return static_cast<int>(bits() % static_cast<uint64_t>(count)); }
  /// In [0, 1).
  float uniform() { return static_cast<float>(bits() >> 40) * 0x1p-24F; }
  /// Bell-shaped, with mean 0 and variance 1.
  float normal();

  std::vector<float> normals(size_t count, float deviation = 1);
  std::vector<Token> tokens(size_t count, int vocabulary);
  /// One draw for each.
  std::vector<std::byte> bytes(size_t count);

 private:
  uint64_t state_;
};

/// `count` weights with a mean near 0 and about this RMS. Quantised blocks have random codes and
/// sub-scales, so they reach every value that the type can hold. I8 ignores `rms`.
std::vector<std::byte> random_weights(WeightType type, size_t count, float rms, Random& random);

/// `encode_weights`, into a new vector.
std::vector<std::byte> encode_floats(WeightType type, std::span<const float> values);

/// Owns `count` matrices of random weights, scaled so that a product keeps its input's RMS.
class RandomMatrix {
 public:
  RandomMatrix(WeightType type, int rows, int columns, uint64_t seed, int count = 1);

  Matrix matrix() const { return {bytes_.data(), type_, rows_, columns_}; }
  MatrixStack stack() const { return {matrix(), count_, matrix().bytes()}; }

 private:
  WeightType type_;
  int rows_, columns_, count_;
  std::vector<std::byte> bytes_;
};

}  // namespace lode::test
