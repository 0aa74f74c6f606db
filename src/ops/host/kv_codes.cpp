#include "ops/host/kv_codes.hpp"

#include <algorithm>
#include <vector>

#include "ops/kv_rounding.hpp"

namespace lode::host {
namespace {

void hadamard(std::span<float> head) {
  for (size_t step = 1; step < head.size(); step *= 2) {
    for (size_t first = 0; first < head.size(); first += 2 * step) {
      for (size_t i = first; i < first + step; ++i) {
        const float difference = head[i] - head[i + step];
        head[i] += head[i + step];
        head[i + step] = difference;
      }
    }
  }
}

void flip_and_scale(std::span<float> head) {
  const float factor = 1 / std::sqrt(static_cast<float>(head.size()));
  for (int i = 0; float& value : head) value *= factor * mixing_sign(i++);
}

}  // namespace

void mix(std::span<float> head) {
  flip_and_scale(head);
  hadamard(head);
}

void unmix(std::span<float> head) {
  hadamard(head);
  flip_and_scale(head);
}

float encode_head(std::span<const float> head, int bits, uint16_t* units, int stride) {
  const auto size = static_cast<int>(head.size());
  float largest = 0;
  float squares = 0;
  for (const float value : head) {
    largest = std::max(largest, std::abs(value));
    squares += value * value;
  }
  const KvRounding rounding(bits, largest, squares / static_cast<float>(size));
  const int count = size * bits / 16;
  float products = 0;
  for (int i = 0; i < count; ++i) {
    int unit = 0;
    for (int at = i + size - count; at >= 0; at -= count) {
      const int code = rounding.code(head[at]);
      products += head[at] * KvRounding::level(bits, code);
      unit = unit << bits | code;
    }
    units[i * stride] = static_cast<uint16_t>(unit);
  }
  return KvRounding::scale(squares, products);
}

void round_head(std::span<float> head, int bits) {
  if (bits == 16) return;
  std::vector<uint16_t> units(head.size() * bits / 16);
  mix(head);
  const float scale = encode_head(head, bits, units.data(), 1);
  for (size_t i = 0; i < head.size(); ++i) {
    const int code = units[i % units.size()] >> i / units.size() * bits & ((1 << bits) - 1);
    head[i] = scale * KvRounding::level(bits, code);
  }
  unmix(head);
}

}  // namespace lode::host
