// The contracts of the CPU's kernels. kernels/ has their one source, which is compiled for each
// level of instructions. Every length is a multiple of kWidestVector.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/panel.hpp"
#include "formats/matrix.hpp"
#include "ops/batch.hpp"
#include "ops/host/delta_step.hpp"

namespace lode::cpu {

inline constexpr int kWidestVector = 16;

struct Weights {
  Matrix matrix;  // for Storage::kPanels, `data` points at the panels
  Storage storage = Storage::kFloats;
  float scale = 1;  // of the results; the kernels leave it to their caller
};

/// kGroup inputs, rounded as ops/rounding.hpp says.
struct alignas(16) RoundedGroup {
  int8_t codes[kGroup];
  float scale;
  int32_t sum;          // of the codes
  int32_t run_sums[2];  // of each half of them
};

/// The most rows of input that a product takes at once.
inline constexpr int kBlockRows = 64;

struct InputBlock {
  const float* values = nullptr;   // by row, for Storage::kFloats
  RoundedGroup* groups = nullptr;  // by group and then by row, for the others
  int rows = 0;
};

/// Keys are stored transposed, in tiles of this many positions.
inline constexpr int kKeyTile = 64;

/// One head's keys and values at kPageSize positions, in units of 16 bits: float16, or the codes of
/// ops/kv_rounding.hpp. Each has a scale of its own, so it keeps the range of float32.
struct KvPage {
  KvPage(std::byte* memory, int size, KvType type)
      : head_size(size),
        key_units(size * type.key_bits / 16),
        value_units(size * type.value_bits / 16),
        key_scales(reinterpret_cast<float*>(memory)),
        value_scales(key_scales + kPageSize),
        keys(reinterpret_cast<uint16_t*>(value_scales + kPageSize)),
        values(keys + kPageSize * key_units) {}

  static size_t bytes(int size, KvType type) {
    return kPageSize * (2 * sizeof(float) + size * (type.key_bits + type.value_bits) / 8);
  }

  /// Its units are kKeyTile apart.
  uint16_t* key(int cell) const {
    return keys + cell / kKeyTile * kKeyTile * key_units + cell % kKeyTile;
  }
  uint16_t* value(int cell) const { return values + cell * value_units; }

  int head_size;
  int key_units, value_units;
  float* key_scales;
  float* value_scales;
  uint16_t* keys;
  uint16_t* values;
};

/// One head of one row, attending to the first `cells` cells of a page. With s_j its scores times
/// log2 e, the result is the d values Σ 2^(s_j - m) v_j, then m = max s_j, then Σ 2^(s_j - m).
struct PageQuery {
  const float* query;
  int cells;
  float* result;
};

enum class Gate : bool { kSigmoid, kSilu };

struct ExpertUse;

/// The most uses that a product with an expert's matrix takes at once, and the workspace that it
/// needs for rows of `columns` weights.
inline constexpr int kExpertUses = 8;
constexpr size_t expert_workspace_bytes(int columns) {
  return size_t{2} * kExpertUses * round_up(columns, kWidestVector * kGroup);
}

namespace kernel {

/// Packs up to kPanelRows rows of a quantised matrix into a panel.
using Pack = void(const Matrix& rows, Storage storage, std::byte* panel);

/// out[i · stride + j] = weight row (first + j) · input row i, for the rows of the panel that
/// starts at `first`. Each result is the same bytes whatever the other input rows. `workspace` has
/// room for a panel of kWidestLayout.
using Multiply = void(const Weights& weights, int first, const InputBlock& input, float* out,
                      int stride, std::byte* workspace);

/// use.out[j] = row j · use.input, for a multiple of four rows in their file's layout. The sums are
/// those of ops/expert_order.hpp, in `parts` parts, or with kOneChain as on the prompt path. `next`
/// is where the thread will read weights afterwards, or null.
using MultiplyExpert = void(const Matrix& rows, int parts, std::span<const ExpertUse> uses,
                            const std::byte* next, std::byte* workspace);

/// Rounds `gated` of kGroup sums of gate and of up.
using GateGroup = void(const float* gates, const float* ups, CodeGroup& out);

/// Rounds `groups` groups of one row, to results that are `stride` apart.
using Round = void(const float* values, int groups, RoundedGroup* out, int stride);

/// out = rms(x; weight). `out` may be `x`.
using Normalise = void(const float* x, const float* weight, int size, float epsilon, float* out);

/// out = values ⊙ gate(gates). `out` may be either of them.
using ApplyGate = void(Gate gate, const float* gates, const float* values, int size, float* out);

/// sum += factor · values
using AddScaled = void(float* sum, float factor, const float* values, int size);

/// out = silu(Σ_j weights[j · size …] ⊙ inputs[j])
using Convolve = void(std::span<const float* const> inputs, const float* weights, int size,
                      float* out);

/// A host::DeltaState::Recurrence.
using Recur = void(const host::DeltaStep& step, int size, float* state, float* out);

/// Of a page of float16.
using StoreCell = void(const float* key, const float* value, const KvPage& page, int cell);

/// Turns the first `cells` of a page of codes into a page of float16.
using Widen = void(const KvPage& from, int cells, const KvPage& to);

/// Each result is the same bytes whatever the other queries. `cells` is at least 1.
using Attend = void(std::span<const PageQuery> queries, const KvPage& page);

}  // namespace kernel

struct Kernels {
  kernel::Pack* pack;
  kernel::Multiply* multiply_integers;  // Storage::kPanels and kBlocks
  kernel::Multiply* multiply_floats;    // Storage::kFloats
  kernel::MultiplyExpert* multiply_expert;
  kernel::GateGroup* gate_group;
  kernel::Round* round;
  kernel::Normalise* normalise;
  kernel::ApplyGate* apply_gate;
  kernel::AddScaled* add_scaled;
  kernel::Convolve* convolve;
  kernel::Recur* recur;
  kernel::StoreCell* store_cell;
  kernel::Widen* widen;
  kernel::Attend* attend;
};

// clang-format off
namespace plain { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx_vnni { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
// clang-format on

}  // namespace lode::cpu
