#include "gpu/tiling.hpp"

#include <algorithm>

#include "gpu/knob.hpp"

namespace lode::gpu {
namespace {

constexpr int kChunk = 16;
constexpr int kLargestGrid = 16 << 10;
/// A warp's narrowest panel with eight rows of input, for the type that needs most.
constexpr int kLargestNarrowPanel = 8 << 10;
/// The driver keeps this much of a multiprocessor's shared memory for each block.
constexpr int kBlockReserve = 1 << 10;
constexpr int kPromptBudget = 72 << 10;

/// The groups that a kernel's inner loop takes at once.
int step_of(const DeviceMatrix& matrix) { return matrix.takes_codes ? 8 : 2; }

}  // namespace

int pitch_for(int bytes) { return (ceil_div(bytes, kChunk) | 1) * kChunk; }

Panel panel_of(const DeviceMatrix& matrix, int groups) {
  const bool aligned = matrix.row_bytes % kChunk == 0 && matrix.bytes(groups) % kChunk == 0 &&
                       matrix.bytes(step_of(matrix)) % kChunk == 0;
  const int held = std::min(groups, round_up(matrix.groups, step_of(matrix) / 2));
  return {groups, pitch_for(matrix.bytes(held) + (aligned ? 0 : kChunk - 2)),
          pitch_for(matrix.input_bytes(held))};
}

Factor share_columns(const DeviceMatrix& matrix, int warps, int inputs, int budget) {
  const int step = step_of(matrix);
  const int steps = ceil_div(ceil_div(matrix.groups, warps), step);
  for (int panels = 1;; ++panels) {
    const Factor factor = {matrix, panel_of(matrix, ceil_div(steps, panels) * step), steps * step};
    if (panels == steps || warp_bytes(factor, inputs) <= budget) return factor;
  }
}

int warp_bytes(const Factor& factor, int inputs) {
  constexpr int kResults = (kTileInputs + 1) * kTileRows * sizeof(float);
  return std::max(kTileRows * factor.panel.weight_pitch + inputs * factor.panel.input_pitch,
                  kResults);
}

int warps_for(const DeviceMatrix& matrix, const Card& card) {
  constexpr int kLeast = kTileRows * kTileInputs / kLanes;  // a thread for each result
  const int most =
      std::min(Project::kMaxWarps, (card.shared_bytes - kLargestGrid) / kLargestNarrowPanel);
  return std::clamp(ceil_div(matrix.groups, matrix.takes_codes ? knob("K_WG", 16) : 6), kLeast,
                    most);
}

int block_budget(int blocks, const Card& card) {
  return blocks <= card.multiprocessors ? card.shared_bytes : card.shared_bytes / 2 - kBlockReserve;
}

Factor prompt_factor(const DeviceMatrix& matrix) {
  Factor factor = {matrix, {}, matrix.groups};
  for (int groups = 8; groups >= step_of(matrix); groups /= 2) {
    factor.panel = panel_of(matrix, groups);
    if (prompt_bytes(factor) <= kPromptBudget) break;
  }
  return factor;
}

int prompt_bytes(const Factor& factor) {
  return Multiply::kRows * factor.panel.weight_pitch + Multiply::kInputs * factor.panel.input_pitch;
}

}  // namespace lode::gpu
