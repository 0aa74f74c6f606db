// The prompt path's product of weight matrices with rows of input.
#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// Rows that chose the same expert, as a range of Multiply::order.
struct alignas(16) ExpertJob {
  int expert, first, count;
};

/// What becomes of the sums. All but the first take their matrices side by side in one block.
enum class Ending : uint8_t {
  kStore,  // each matrix's go to its `out`
  kGate,   // `gated` of the two matrices' goes to `result`
  kMix,    // a matrix for each stream gives M of ReadWeights, and x goes to `result`
};

/// A warp takes a strip of weights by its block's rows of input. Block (x, y, z) takes some strips
/// by `inputs` rows, over slice z of the columns. Each slice has rows of its own in `out`.
///
/// With `jobs`, y counts those instead, and each matrix's `data` is a table of the experts'
/// addresses. Entry i of `order` is then a row of the output, whose input is row i / `fan_out`.
///
/// Shared memory holds the Rows, the lookup tables, two steps of input and the warps'
/// buffers. In the end the sums take the place of all but the first.
struct Multiply {
  static constexpr int kMost = 5;  // matrices
  static constexpr int kMaxWarps = 8;
  static constexpr int kStripTiles = 2;
  static constexpr int kStripRows = kStripTiles * kTileRows;
  static constexpr int kInputs = 64;
  static constexpr int kSumsPitch = kStripRows + 4;  // of a warp's sums in shared memory

  struct Rows {
    const uint8_t* inputs[kInputs];
    int outputs[kInputs];
  };

  /// The groups of input that a block takes between two barriers.
  LODE_SHARED static constexpr int step_groups(bool codes) { return codes ? 4 : 2; }
  LODE_SHARED static constexpr int step_bytes(bool codes) {
    return step_groups(codes) * static_cast<int>(codes ? sizeof(CodeGroup) : sizeof(SplitGroup));
  }
  /// A warp copies whole patches for at least a step at a time.
  LODE_SHARED static int fill_bytes(const DeviceMatrix& matrix) {
    return kStripTiles * matrix.patch_bytes *
           ceil_div(step_bytes(matrix.takes_codes), matrix.patch_input_bytes);
  }

  struct Target {
    DeviceMatrix matrix;
    float* out;        // [rows, stride]
    int grid_at;       // in shared memory
    bool copies_grid;  // which no matrix before it has
    bool doubled;      // a warp's buffer has room for two fills
  };

  Stage stage;
  const ExpertJob* jobs;
  const int* order;
  int fan_out;

  Input input;
  int rows;
  int inputs;        // at most kInputs
  int slice_groups;  // whole fills

  // With Ending::kStore, the strips of all matrices are numbered in one sequence, in which those
  // of a block take the same form of input. Otherwise each matrix has `band_warps` in every block.
  int first_strips[kMost];
  int band_warps;
  Target targets[kMost];
  int inputs_at, buffers_at, buffer_bytes;

  Ending ending;
  int stride;
  Input result;
  Input normalised;  // U, for Ending::kMix
};

}  // namespace lode::gpu
