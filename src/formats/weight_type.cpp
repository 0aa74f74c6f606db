#include "formats/weight_type.hpp"

#include <array>

#include "formats/decoders.hpp"
#include "formats/grids.hpp"

namespace lode {
namespace {

#define LODE_INFO(Name) \
  TypeInfo{WeightType::Name, #Name, types::Name::kWeights, types::Name::kBytes},
constexpr std::array kTypes = {LODE_WEIGHT_TYPES(LODE_INFO) LODE_TRELLIS_TYPES(LODE_INFO)};
constexpr size_t kTrellisTypes = std::array{LODE_TRELLIS_TYPES(LODE_INFO)}.size();
#undef LODE_INFO

constexpr auto kIndexOfId = [] {
  std::array<uint8_t, 256> index{};
  for (size_t i = 0; i < kTypes.size(); ++i) {
    index[static_cast<size_t>(kTypes[i].type)] = static_cast<uint8_t>(i);
  }
  return index;
}();

template <Quantised Decoder>
void decode_group(const uint8_t* block, int group, const uint32_t* grid, float* __restrict out) {
  std::array<uint32_t, 8> words{};
  for (int quad = 0; quad < 4; ++quad) {
    const types::Codes codes = Decoder::codes(block, group, quad, grid);
    words[quad] = codes.low;
    words[4 + quad] = codes.high;
  }
  const auto codes = bits_as<std::array<int8_t, 32>>(words);
  for (int half = 0; half < 2; ++half) {
    const Dequantiser<Decoder> weight(block, 2 * group + half);
    for (int i = 0; i < 16; ++i) out[16 * half + i] = weight(codes[16 * half + i]);
  }
}

template <class Decoder>
void decode(const uint8_t* bytes, std::span<float> out) {
  if constexpr (Quantised<Decoder>) {
    const uint32_t* grid = grid_words(Decoder::kGrid).data();
    constexpr size_t kGroups = Decoder::kWeights / 32;
    for (size_t group = 0; group < out.size() / 32; ++group) {
      decode_group<Decoder>(bytes + group / kGroups * Decoder::kBytes,
                            static_cast<int>(group % kGroups), grid, &out[32 * group]);
    }
  } else {
    for (size_t i = 0; i < out.size(); ++i) out[i] = Decoder::value(bytes, i);
  }
}

template <class Trellis>
void decode_trellis(const uint8_t* block, std::span<float> out) {
  const std::span<const float> codebook = trellis_codebook();
  for (auto weight = out.begin(); weight != out.end(); block += Trellis::kBytes) {
    const float scale = Trellis::f16(block);
    for (int step = 0; step < Trellis::kSteps; ++step) {
      for (int which = 0; which < Trellis::kStepPoints; ++which) {
        const uint32_t point = Trellis::point(Trellis::window(block, step), which);
        *weight++ = scale * codebook[2 * point];
        *weight++ = scale * codebook[2 * point + 1];
      }
    }
  }
}

}  // namespace

std::span<const TypeInfo> all_weight_types() {
  return std::span(kTypes).first(kTypes.size() - kTrellisTypes);
}

std::span<const TypeInfo> expert_types() { return kTypes; }

const TypeInfo& type_info(WeightType type) { return kTypes[kIndexOfId[static_cast<size_t>(type)]]; }

std::optional<WeightType> weight_type_of_id(uint32_t id) {
  for (const TypeInfo& info : kTypes) {
    if (static_cast<uint32_t>(info.type) == id) return info.type;
  }
  return std::nullopt;
}

size_t bytes_of(WeightType type, size_t weights) {
  const TypeInfo& info = type_info(type);
  return weights / static_cast<size_t>(info.block_weights) * static_cast<size_t>(info.block_bytes);
}

void dequantise(WeightType type, const std::byte* blocks, std::span<float> out) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(blocks);
  if (is_trellis(type))
    return with_trellis(type, [&]<class Trellis>(Trellis) { decode_trellis<Trellis>(bytes, out); });
  with_decoder(type, [&]<class Decoder>(Decoder) { decode<Decoder>(bytes, out); });
}

}  // namespace lode
