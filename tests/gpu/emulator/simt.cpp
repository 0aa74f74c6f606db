#include "gpu/emulator/simt.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <numbers>

#include "base/log.hpp"
#include "formats/types/floats.hpp"

namespace lode::gpu {
namespace {

using emulator::current;
using emulator::exchange;

/// A card faults on these. A fiber cannot throw.
void require_aligned(uintptr_t value) {
  if (value % sizeof(Words4) == 0) return;
  log_line("a kernel made a 16-byte access that is not aligned");
  std::abort();
}

void require_aligned(const void* address) { require_aligned(reinterpret_cast<uintptr_t>(address)); }

/// `dot` multiplies a word of `a` by a word of `b`.
template <class Sums, class Dot>
void mma(Sums& c, Words4 a, uint32_t b0, uint32_t b1, Dot dot) {
  const auto& lanes = exchange({a[0], a[1], a[2], a[3], b0, b1});
  const int line = thread() % kLanes / 4;
  for (int i = 0; i < 4; ++i) {
    const int column = thread() % 4 * 2 + i % 2;
    for (int t = 0; t < 4; ++t) {
      const emulator::Offer& left = lanes[4 * line + t];
      const emulator::Offer& right = lanes[4 * column + t];
      c[i] += dot(left[i / 2], right[4]) + dot(left[2 + i / 2], right[5]);
    }
  }
}

template <float (*Widen)(uint16_t)>
float dot_halves(uint32_t a, uint32_t b) {
  return Widen(a & 0xFFFF) * Widen(b & 0xFFFF) + Widen(a >> 16) * Widen(b >> 16);
}

}  // namespace

uint32_t warp_max(uint32_t value) {
  for (const auto& offer : exchange({value})) value = std::max(value, offer[0]);
  return value;
}

int warp_sum(int value) {
  uint32_t sum = 0;
  for (const auto& offer : exchange({static_cast<uint32_t>(value)})) sum += offer[0];
  return static_cast<int>(sum);
}

void sin_cos_pi(float x, float& sine, float& cosine) {
  sine = static_cast<float>(std::sin(std::numbers::pi * x));
  cosine = static_cast<float>(std::cos(std::numbers::pi * x));
}

uint32_t pack_bf16(float low, float high) {
  return float_to_bf16(low) | uint32_t{float_to_bf16(high)} << 16;
}
uint32_t pack_f16(float low, float high) {
  return float_to_f16(low) | uint32_t{float_to_f16(high)} << 16;
}

uint64_t nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void prefetch(const uint8_t* at, uint32_t bytes) {
  require_aligned(at);
  require_aligned(bytes);
}

void copy_async(void* to, const void* from) {
  require_aligned(to);
  require_aligned(from);
  current->copies.push_back({to, from, current->batches});
}

void land_copies(int left) {
  std::erase_if(current->copies, [&](const emulator::Copy& copy) {
    const bool due = copy.batch < current->batches - left;
    if (due) std::memcpy(copy.to, copy.from, sizeof(Words4));
    return due;
  });
}

Words4 load_transposed(const void* row) {
  require_aligned(row);
  const auto words = load<Words4>(row);
  const auto& rows = exchange({words[0], words[1], words[2], words[3]});
  const int column = thread() % kLanes / 4;
  const auto value = [&](int at) { return rows[at][column / 2] >> 16 * (column % 2) & 0xFFFF; };
  Words4 tiles;
  for (int i = 0; i < 4; ++i) {
    const int first = 8 * i + thread() % 4 * 2;
    tiles[i] = value(first) | value(first + 1) << 16;
  }
  return tiles;
}

void mma_int8(Ints4& c, Words4 a, uint32_t b0, uint32_t b1) {
  mma(c, a, b0, b1, [](uint32_t left, uint32_t right) {
    const auto byte = [&](int i) {
      return static_cast<int8_t>(left >> 8 * i) * static_cast<int8_t>(right >> 8 * i);
    };
    return byte(0) + byte(1) + byte(2) + byte(3);
  });
}

void mma_bf16(Floats4& c, Words4 a, uint32_t b0, uint32_t b1) {
  mma(c, a, b0, b1,
      [](uint32_t left, uint32_t right) { return dot_halves<bf16_to_float>(left, right); });
}

void mma_f16(Floats4& c, Words4 a, uint32_t b0, uint32_t b1) {
  mma(c, a, b0, b1,
      [](uint32_t left, uint32_t right) { return dot_halves<f16_to_float>(left, right); });
}

}  // namespace lode::gpu
