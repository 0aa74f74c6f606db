#include "gpu/emulator/simt.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numbers>
#include <numeric>
#include <thread>
#include <utility>

#include "base/log.hpp"
#include "formats/types/floats.hpp"

namespace lode::gpu {
namespace {

using emulator::current;
using emulator::exchange;

struct BulkCopy {
  void* to;
  const void* from;
  int bytes;
};

/// A card faults on these. A fiber cannot throw.
void require_aligned(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(Words4) == 0) return;
  log_line("a kernel made a 16-byte access that is not aligned");
  std::abort();
}

const std::array<emulator::Offer, kLanes>& exchange_rows(const void* row) {
  require_aligned(row);
  const auto words = load<Words4>(row);
  return exchange({words[0], words[1], words[2], words[3]});
}

/// `widen` turns a word into `Count` numbers. Each lane offers its words that way.
template <int Count, class Sum, class Widen>
void mma(Pack<Sum, 4>& c, Words4 a, uint32_t b0, uint32_t b1, Widen widen) {
  // A row of `a` or a column of `b` is then the numbers of four neighbouring lanes.
  constexpr int kOwn = 2 * Count;
  static Sum lines[kLanes][2][3]
                  [kLanes * kOwn];  // by warp, turn, and upper rows, lower rows, columns
  const int lane = thread() % kLanes;
  auto& own = lines[thread() / kLanes][current->products++ % 2];
  const uint32_t words[3][2] = {{a[0], a[2]}, {a[1], a[3]}, {b0, b1}};
  for (int i = 0; i < 3 * kOwn; ++i)
    own[i / kOwn][lane * kOwn + i % kOwn] = widen(words[i / kOwn][i % kOwn / Count], i % Count);
  sync_warp();
  for (int i = 0; i < 4; ++i) {
    const Sum* row = &own[i / 2][lane / 4 * 4 * kOwn];
    const Sum* column = &own[2][(lane % 4 * 2 + i % 2) * 4 * kOwn];
    c[i] = std::transform_reduce(row, row + 4 * kOwn, column, c[i]);
  }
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

uint32_t subtract_bf16(uint32_t from, uint32_t values) {
  const auto half = [&](int shift) {
    return bf16_to_float(from >> shift) - bf16_to_float(values >> shift);
  };
  return pack_bf16(half(0), half(16));
}

uint32_t subtract_f16(uint32_t from, uint32_t values) {
  const auto half = [&](int shift) {
    return f16_to_float(from >> shift) - f16_to_float(values >> shift);
  };
  return pack_f16(half(0), half(16));
}

uint64_t nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

uint32_t acquire_from_host(const uint32_t* at) {
  std::this_thread::yield();
  return std::atomic_ref(*const_cast<uint32_t*>(at)).load(std::memory_order_acquire);
}

void release_to_host(uint32_t* at, uint32_t value) {
  std::atomic_ref(*at).store(value, std::memory_order_release);
}

void copy_bulk(void* to, const void* from, int bytes, Gate* gate) {
  require_aligned(to);
  require_aligned(from);
  require_aligned(static_cast<const uint8_t*>(from) + bytes);
  *gate = std::bit_cast<Gate>(new BulkCopy{to, from, bytes});
}

void await_gate(Gate* gate, int /*earlier*/) {
  const std::unique_ptr<BulkCopy> copy(std::bit_cast<BulkCopy*>(std::exchange(*gate, 0)));
  if (copy) std::memcpy(copy->to, copy->from, copy->bytes);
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

Words4 load_tiles(const void* row) {
  const auto& rows = exchange_rows(row);
  const auto word = [&](int tile) { return rows[8 * tile + thread() % kLanes / 4][thread() % 4]; };
  return {{word(0), word(1), word(2), word(3)}};
}

Words4 load_transposed(const void* row) {
  const auto& rows = exchange_rows(row);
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
  mma<4>(c, a, b0, b1, [](uint32_t word, int i) { return static_cast<int8_t>(word >> 8 * i); });
}

void mma_bf16(Floats4& c, Words4 a, uint32_t b0, uint32_t b1) {
  mma<2>(c, a, b0, b1, [](uint32_t word, int i) { return bf16_to_float(word >> 16 * i); });
}

void mma_f16(Floats4& c, Words4 a, uint32_t b0, uint32_t b1) {
  mma<2>(c, a, b0, b1, [](uint32_t word, int i) { return f16_to_float(word >> 16 * i); });
}

}  // namespace lode::gpu
