// The weight types that Lode reads. Each has one decoder in types/; decoders.hpp lists them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace lode {

/// The values are the type ids of GGUF files.
enum class WeightType : uint8_t {
  F32 = 0,
  F16 = 1,
  Q4_0 = 2,
  Q4_1 = 3,
  Q5_0 = 6,
  Q5_1 = 7,
  Q8_0 = 8,
  Q2_K = 10,
  Q3_K = 11,
  Q4_K = 12,
  Q5_K = 13,
  Q6_K = 14,
  IQ2_XXS = 16,
  IQ2_XS = 17,
  IQ3_XXS = 18,
  IQ1_S = 19,
  IQ4_NL = 20,
  IQ3_S = 21,
  IQ2_S = 22,
  IQ4_XS = 23,
  I8 = 24,
  IQ1_M = 29,
  BF16 = 30,
  NVFP4 = 40,
  Q2_0 = 42,
  // Gyro's trellis types, which only routed experts may have.
  TQ2_T = 144,
  TQK6 = 145,
  TQK7 = 146,
  TQP5 = 147,
  TQP6 = 148,
  TQP7 = 149,
  TQK5 = 150,
  TQK4 = 151,
};

constexpr bool is_trellis(WeightType type) { return type >= WeightType::TQ2_T; }

struct TypeInfo {
  WeightType type;
  std::string_view name;
  int block_weights;
  int block_bytes;

  bool quantised() const { return block_weights > 1; }
};

/// Those that any tensor may have, which leaves out the trellis types.
std::span<const TypeInfo> all_weight_types();
/// Those and the trellis types.
std::span<const TypeInfo> expert_types();
const TypeInfo& type_info(WeightType type);
std::optional<WeightType> weight_type_of_id(uint32_t id);

/// The size of `weights` consecutive weights, a whole number of blocks.
size_t bytes_of(WeightType type, size_t weights);

/// Decodes `out.size()` weights, a whole number of blocks.
void dequantise(WeightType type, const std::byte* blocks, std::span<float> out);

}  // namespace lode
