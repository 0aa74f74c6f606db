// Plain data that the host and all kernels share. A kernel takes one struct of arguments, which
// bears its name and starts with a Stage.
#pragma once

#include "base/portable.hpp"
#include "formats/weight_type.hpp"
#include "ops/batch.hpp"
#include "ops/expert_order.hpp"

namespace lode::gpu {

inline constexpr int kLanes = 32;
/// A tensor-core tile is this many rows of weights by this many rows of input.
inline constexpr int kTileRows = 16;
inline constexpr int kTileInputs = 8;
inline constexpr int kMaxStreams = 4;
/// The bytes in one copy to shared memory.
inline constexpr int kChunk = 16;

/// Values that are loaded and stored with one instruction.
template <class T, int Count>
struct alignas(sizeof(T) * Count) Pack {
  T values[Count];

  LODE_SHARED T& operator[](int i) { return values[i]; }
  LODE_SHARED const T& operator[](int i) const { return values[i]; }
};
using Words2 = Pack<uint32_t, 2>;
using Words4 = Pack<uint32_t, 4>;
using Ints4 = Pack<int, 4>;
using Floats2 = Pack<float, 2>;
using Floats4 = Pack<float, 4>;

struct Extent {
  int x = 1, y = 1, z = 1;
};

/// Whether the L2 cache should keep what passes through it. What is read only once must not push
/// out the kernels' own code and arguments, which would then come from memory one line at a time.
enum class Reuse : bool { kNone, kSome };

/// What the queue adds to every kernel's arguments.
struct Stage {
  uint64_t* stamp;  // where to note the time at which the kernel's inputs were ready, or null
};

struct alignas(16) Row {
  Token token;
  Token next;  // see Ops::join
  int slot, position;
  int span;
  int before, after;    // rows of the same span
  int place;            // in BatchTables::places
  const float* vector;  // of an image, in host memory, or null for text
};

struct alignas(16) SpanEntry {
  int slot, start, count;
  int first_row;
  int pending;  // rows of the slot's last decode window that turned out to be final
  Sampler sampler;
};

/// 32 values of a product's input, each the sum of two bfloat16 numbers: float32's range, with 16
/// significant bits.
struct alignas(16) SplitGroup {
  uint16_t high[kGroup], low[kGroup];
};

/// Rows of input in the forms that their products need. A form that none needs is null.
struct Input {
  CodeGroup* codes;
  SplitGroup* split;
  int groups;  // in a row
};

/// Rows of weights in the layout of their file.
struct Table {
  const uint8_t* data;
  const uint32_t* grid;  // the type's lookup table
  int rows, groups;
  int row_bytes;
  WeightType type;
};

/// A matrix as the products read it. Each tile of 16 rows is a run of patches (patches.cuh), which
/// take as many bytes as their weights do in the file. Zeros fill the last tile and patch.
struct DeviceMatrix {
  const uint8_t* data;
  const uint32_t* grid;  // the type's lookup table
  const float* scales;   // of each routed expert's sums (ExpertFrame), or null
  int grid_bytes;
  int rows, groups;
  int patches;  // in a tile
  int patch_bytes;
  int patch_input_bytes;  // of one row of input
  WeightType type;
  bool takes_codes;  // else it takes SplitGroups

  LODE_SHARED int tiles() const { return ceil_div(rows, kTileRows); }
  LODE_SHARED int tile_bytes() const { return patches * patch_bytes; }
  LODE_SHARED int group_bytes() const {
    return static_cast<int>(takes_codes ? sizeof(CodeGroup) : sizeof(SplitGroup));
  }
  /// A row of input, filled up to whole patches.
  LODE_SHARED int input_bytes() const { return patches * patch_input_bytes; }
};

/// The distance of rows in shared memory: an odd number of chunks, which puts eight rows in eight
/// different sets of banks.
LODE_SHARED constexpr int pitch_for(int bytes) { return ((bytes + kChunk - 1) >> 4 | 1) * kChunk; }

/// The shared memory of a decode product starts with zeros, which stand for a patch's input.
inline constexpr int kZeroBytes = 8 * sizeof(CodeGroup);

/// A matrix, and how its patches pass through a warp's shared memory.
struct Factor {
  static constexpr int kGateBytes = kChunk;  // before the buffers, for a Gate each

  DeviceMatrix matrix;
  int warp_patches;  // that a warp takes of a tile
  int batch;         // the patches in each of its two buffers
  int buffer_bytes;  // of both, with the gates
};

/// Where a branch's output y goes: X_c += g_c y.
struct Deposit {
  float* residual;     // [rows, streams, width]
  const float* gains;  // [rows, kMaxStreams], or null for 1
  float* branch;       // [rows, width]: y itself
  int width, streams;
};

}  // namespace lode::gpu
