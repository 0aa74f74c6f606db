// Copies of weights and input into shared memory.
#pragma once

#include "gpu/kernels/basics.cuh"

namespace lode::gpu {

/// A team of threads, of which this is `member`, starts to copy `bytes`.
LODE_DEVICE void copy_together(uint8_t* to, const void* from, int bytes, int member, int team) {
#pragma unroll 1
  for (int at = member * kChunk; at < bytes; at += team * kChunk) {
    copy_async(to + at, static_cast<const uint8_t*>(from) + at);
  }
}

/// A warp starts to copy patches.
LODE_DEVICE void copy_patches(uint8_t* to, const uint8_t* from, int bytes, Reuse reuse) {
  constexpr int kAtOnce = 4;
  constexpr int kStep = kLanes * kChunk;
#pragma unroll 1
  for (int at = lane() * kChunk; at < bytes; at += kAtOnce * kStep) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (at + i * kStep < bytes) copy_async(to + at + i * kStep, from + at + i * kStep, reuse);
    }
  }
}

/// A row of input in the form that `matrix` takes.
LODE_DEVICE const uint8_t* input_at(const Input& input, const DeviceMatrix& matrix, int row) {
  const void* rows = matrix.takes_codes ? static_cast<void*>(input.codes) : input.split;
  return element(static_cast<const uint8_t*>(rows), row * input.groups, matrix.group_bytes());
}

/// A team starts to copy a row of input, and fills its last patch with zeros.
LODE_DEVICE void copy_input(uint8_t* to, const uint8_t* from, const DeviceMatrix& matrix,
                            int member, int team) {
  const int bytes = matrix.groups * matrix.group_bytes();
  copy_together(to, from, bytes, member, team);
  if (bytes + member * kChunk < matrix.input_bytes()) store(to + bytes + member * kChunk, Words4{});
}

/// The block starts to copy a matrix's lookup table to `to`.
LODE_DEVICE const uint32_t* copy_grid(const DeviceMatrix& matrix, uint8_t* to) {
  copy_together(to, matrix.grid, matrix.grid_bytes, thread(), threads());
  return reinterpret_cast<const uint32_t*>(to);
}

/// Writes a decode product's zeros, and returns the shared memory after them.
LODE_DEVICE uint8_t* write_zeros() {
  if (thread() < kZeroBytes / kChunk) store(shared_bytes() + thread() * kChunk, Words4{});
  return shared_bytes() + kZeroBytes;
}

}  // namespace lode::gpu
