#include "gpu/tiling.hpp"

#include <algorithm>

namespace lode::gpu {
namespace {

/// The driver keeps this much of a multiprocessor's shared memory for each block.
constexpr int kBlockReserve = 1 << 10;
/// Three Multiply blocks of this size fit a multiprocessor of compute capability 9.0.
constexpr int kPromptBudget = 72 << 10;
/// What a warp should take of a row. Less gives more warps, each with the same overhead.
constexpr int kCodeGroups = 16;
constexpr int kSplitGroups = 7;

/// The groups that a kernel's inner loop takes at once.
int step_of(const DeviceMatrix& matrix) { return matrix.takes_codes ? 8 : 1; }

Panel panel_of(const DeviceMatrix& matrix, int groups) {
  const int step = step_of(matrix);
  const int lead =
      matrix.row_bytes % kChunk == 0 && matrix.bytes(step) % kChunk == 0 ? 0 : kChunk - 2;
  const int held = std::min(groups, round_up(matrix.groups, ceil_div(step, 2)));
  return {groups, lead, pitch_for(matrix.bytes(held) + lead)};
}

bool can_copy(const DeviceMatrix& matrix, const Panel& panel) {
  return matrix.bytes(std::min(panel.groups, matrix.groups)) + panel.lead <= Panel::kMostBytes;
}

}  // namespace

int groups_each(const DeviceMatrix& matrix, int warps) {
  return round_up(ceil_div(matrix.groups, warps), step_of(matrix));
}

Factor stream_columns(const DeviceMatrix& matrix, int groups, int tiles, int budget) {
  const int steps = ceil_div(groups, step_of(matrix));
  for (int panels = 1;; ++panels) {
    const Panel panel = panel_of(matrix, ceil_div(steps, panels) * step_of(matrix));
    const int bytes = (panels * tiles > 1 ? 2 : 1) * kTileRows * panel.pitch;
    if (panels == steps || (can_copy(matrix, panel) && bytes <= budget))
      return {matrix, panel, groups, bytes};
  }
}

Factor within(Factor factor, int limit) {
  if (factor.buffer_bytes > limit) factor.buffer_bytes = kTileRows * factor.panel.pitch;
  return factor;
}

int warps_for(const DeviceMatrix& matrix, const Card& card) {
  constexpr int kLeast = kTileRows * kTileInputs / kLanes;  // a thread for each result of a tile
  constexpr int kResultBytes = 512;
  // The narrowest panels must leave most of the shared memory to the input.
  const int narrowest = stream_columns(matrix, step_of(matrix), 2, 0).buffer_bytes;
  const int beside_input =
      card.shared_bytes - matrix.grid_bytes - matrix.input_bytes(matrix.groups);
  const int most = std::clamp(
      std::min(card.shared_bytes / 2, beside_input - kBlockReserve) / (narrowest + kResultBytes),
      kLeast, Project::kMaxWarps);
  return std::clamp(ceil_div(matrix.groups, matrix.takes_codes ? kCodeGroups : kSplitGroups),
                    kLeast, most);
}

int block_budget(int blocks, const Card& card) {
  return (card.shared_bytes + kBlockReserve) / blocks - kBlockReserve;
}

Factor prompt_factor(const DeviceMatrix& matrix) {
  Factor factor = {matrix, {}, matrix.groups, 0};
  for (int groups = 8; groups >= step_of(matrix); groups /= 2) {
    factor.panel = panel_of(matrix, groups);
    if (prompt_bytes(factor) <= kPromptBudget && can_copy(matrix, factor.panel)) break;
  }
  return factor;
}

int prompt_bytes(const Factor& factor) {
  return factor.matrix.grid_bytes + Multiply::kRows * factor.panel.pitch +
         Multiply::kInputs * pitch_for(factor.matrix.input_bytes(factor.panel.groups));
}

}  // namespace lode::gpu
