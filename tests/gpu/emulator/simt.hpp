// The instructions of gpu/kernels/simt.cuh, for the emulator. The build puts this ahead of each
// kernel's source.
#pragma once

#include <cmath>

#include "gpu/emulator/machine.hpp"

#define LODE_DEVICE inline

#define LODE_KERNEL(Args, threads, blocks)                                              \
  static void run_##Args(const Args& args);                                             \
  static const bool kHas##Args = emulator::register_kernel(                             \
      #Args, threads,                                                                   \
      [](const void* arguments) { run_##Args(*static_cast<const Args*>(arguments)); }); \
  static void run_##Args(const Args& args)

namespace lode::gpu {

inline int thread() { return emulator::current->index; }
inline int threads() { return emulator::current->count; }
inline Extent block() { return emulator::current->block; }
inline Extent blocks() { return emulator::current->grid; }
inline uint8_t* shared_bytes() { return emulator::current->shared; }

inline void sync_block() { emulator::wait_for_block(); }
inline void meet_block() { sync_block(); }
inline void sync_warp() { emulator::wait_for_warp(); }

template <class T>
T shuffle(T value, int lane) {
  return bits_as<T>(emulator::exchange({bits_as<uint32_t>(value)})[lane % kLanes][0]);
}
inline uint64_t shuffle(uint64_t value, int lane) {
  const auto& words = emulator::exchange(
      {static_cast<uint32_t>(value), static_cast<uint32_t>(value >> 32)})[lane % kLanes];
  return uint64_t{words[1]} << 32 | words[0];
}
template <class T>
T shuffle_xor(T value, int mask) {
  return shuffle(value, thread() ^ mask);
}
inline float shuffle_quad(float value, int member) {
  return shuffle(value, (thread() & ~3) + member);
}
uint32_t warp_max(uint32_t value);
int warp_sum(int value);
inline bool any_lane(bool holds) { return warp_max(holds ? 1 : 0) != 0; }

inline int count_bits(uint32_t bits) { return __builtin_popcount(bits); }
inline uint32_t atomic_add(uint32_t* sum, uint32_t value) { return (*sum += value) - value; }

inline float quick_exp2(float x) { return std::exp2(x); }
inline float quick_reciprocal(float x) { return 1 / x; }
inline float quick_inverse_root(float x) { return 1 / std::sqrt(x); }
void sin_cos_pi(float x, float& sine, float& cosine);
uint32_t pack_bf16(float low, float high);
uint32_t pack_f16(float low, float high);
uint32_t subtract_bf16(uint32_t from, uint32_t values);
uint32_t subtract_f16(uint32_t from, uint32_t values);
uint64_t nanoseconds();

inline void allow_next_kernel() {}
inline void await_earlier_kernels() {}
template <class T>
T* pinned(T* address) {
  return address;
}
inline Words4 load_fresh(const Words4* at) { return *at; }
inline Words4 load_from_host(const Words4* at) { return *at; }
uint32_t acquire_from_host(const uint32_t* at);
void release_to_host(uint32_t* at, uint32_t value);
inline Floats4 load_once(const Floats4* at) { return *at; }
inline void store_once(Floats4* at, Floats4 values) { *at = values; }

void copy_async(void* to, const void* from);
inline void copy_async(void* to, const void* from, Reuse /*reuse*/) { copy_async(to, from); }
inline void commit_copies() { ++emulator::current->batches; }
void land_copies(int left);
template <int Left>
void await_copies() {
  land_copies(Left);
}

/// Holds the address of the copy that has not landed, or 0.
using Gate = uint64_t;
/// Blocks take turns, so that every test meets both ways of copying.
inline bool copies_in_bulk() { return (block().x + block().y) % 2 == 0; }
inline void make_gate(Gate* gate) { *gate = 0; }
void copy_bulk(void* to, const void* from, int bytes, Gate* gate);
void await_gate(Gate* gate, int earlier);

Words4 load_tiles(const void* row);
inline Words2 load_two_tiles(const void* row) {
  const Words4 tiles = load_tiles(row);
  return {{tiles[0], tiles[1]}};
}
Words4 load_transposed(const void* row);
void mma_int8(Ints4& c, Words4 a, uint32_t b0, uint32_t b1);
inline void mma_int8(Ints4& c, uint32_t a0, uint32_t a1, uint32_t b) {
  mma_int8(c, {{a0, a1, 0, 0}}, b, 0);
}
void mma_bf16(Floats4& c, Words4 a, uint32_t b0, uint32_t b1);
void mma_f16(Floats4& c, Words4 a, uint32_t b0, uint32_t b1);

}  // namespace lode::gpu
