#include "gpu/multiply.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <utility>

#include "gpu/tiling.hpp"

namespace lode::gpu {
namespace {

using Target = Multiply::Target;

int strips_of(const DeviceMatrix& matrix) { return ceil_div(matrix.rows, Multiply::kStripRows); }

/// Lays out one launch. No choice here changes a sum, so all may follow the number of rows.
class Layout {
 public:
  Layout(const Pass& pass, const Product& product, const Grouping& grouping)
      : pass_(pass), work_{.stage = product.stage, .grid = {}} {
    constexpr int kLongestFill = 8;  // groups
    args_.jobs = grouping.jobs;
    args_.order = grouping.order;
    args_.fan_out = grouping.fan_out;
    args_.input = product.input;
    args_.rows = product.rows;
    args_.slice_groups = round_up(ceil_div(product.input.groups, product.slices), kLongestFill);

    const int experts = grouping.jobs != nullptr ? pass.shape.experts.count : 1;
    int width = 0;
    for (const DeviceMatrix& matrix : product.matrices) {
      if (matrix.rows == 0) continue;
      Target& target = args_.targets[count_++];
      target.matrix = matrix;
      if (product.out != nullptr) target.out = product.out + width;
      width += matrix.rows;
      work_.weight_bytes += size_of(matrix) * std::min(experts, product.rows);
    }
    args_.stride = product.stride != 0 ? product.stride : width;
    args_.inputs = inputs_for(product.slices * ceil_div(width, Multiply::kStripRows));
    work_.grid.y =
        grouping.jobs != nullptr ? grouping.job_count : ceil_div(product.rows, args_.inputs);
    work_.grid.z = product.slices;
  }

  void store() {
    // Matrices that take SplitGroups are small and slow, and should not start last.
    std::ranges::stable_sort(targets(), {}, [](const Target& t) { return t.matrix.takes_codes; });
    int strips = 0;
    for (const Target& target : targets()) strips += strips_of(target.matrix);
    const int warps = ceil_div(strips, ceil_div(strips, warps_for(strips)));

    std::ranges::fill(args_.first_strips, INT_MAX);
    strips = 0;
    for (int i = 0; i < count_; ++i) {
      const DeviceMatrix& matrix = args_.targets[i].matrix;
      if (i > 0 && matrix.takes_codes != args_.targets[i - 1].matrix.takes_codes)
        strips = round_up(strips, warps);
      args_.first_strips[i] = strips;
      strips += strips_of(matrix);
    }
    queue(ceil_div(strips, warps), warps);
  }

  void join(Ending ending, const Input& result, const Input& normalised = {}) {
    const int strips = strips_of(args_.targets[0].matrix);
    args_.ending = ending;
    args_.result = result;
    args_.normalised = normalised;
    args_.band_warps =
        static_cast<int>(std::bit_floor<unsigned>(warps_for(count_ * strips) / count_));
    queue(ceil_div(strips, args_.band_warps), count_ * args_.band_warps);
  }

 private:
  std::span<Target> targets() { return std::span(args_.targets).first(count_); }

  /// A warp's time grows with its rows of input, so few rows are shared out until no scheduler of
  /// the card is idle.
  int inputs_for(int strips) const {
    constexpr int kSchedulers = 4;  // of a multiprocessor
    int inputs = Multiply::kInputs;
    while (inputs > kTileInputs &&
           strips * ceil_div(args_.rows, inputs) < kSchedulers * pass_.card.multiprocessors)
      inputs /= 2;
    return inputs;
  }

  /// Large blocks read the input less often, and small ones spread little work over the card.
  int warps_for(int strips) {
    constexpr int kMost = Multiply::kMaxWarps;
    const int blocks = ceil_div(strips, kMost) * work_.grid.y * work_.grid.z;
    const bool large =
        blocks >= pass_.card.multiprocessors && place(kMost, false) <= pass_.card.shared_bytes;
    return large ? kMost : kMost / 2;
  }

  /// Divides shared memory, and returns how much that takes.
  int place(int warps, bool doubled) {
    int at = sizeof(Multiply::Rows);
    int step = 0;
    int fill = 0;
    for (Target& target : targets()) {
      const DeviceMatrix& matrix = target.matrix;
      const auto first =
          std::ranges::find(targets(), matrix.grid, [](const Target& t) { return t.matrix.grid; });
      target.copies_grid = &*first == &target;
      target.grid_at =
          target.copies_grid ? std::exchange(at, at + matrix.grid_bytes) : first->grid_at;
      step = std::max(step, Multiply::step_bytes(matrix.takes_codes));
      fill = std::max(fill, Multiply::fill_bytes(target.matrix));
    }
    args_.inputs_at = at;
    args_.buffers_at = at + 2 * Multiply::kInputs * pitch_for(step);
    args_.buffer_bytes = doubled ? 2 * fill : fill;
    return args_.buffers_at + warps * args_.buffer_bytes;
  }

  void queue(int blocks, int warps) {
    work_.grid.x = blocks;
    work_.threads = warps * kLanes;
    // Buffers grow to two fills for as many types as leave the same number of blocks room.
    const int sharers =
        std::min(ceil_div(blocks * work_.grid.y * work_.grid.z, pass_.card.multiprocessors),
                 2 * Multiply::kMaxWarps / warps);
    const int least = place(warps, false);
    const int most = place(warps, true);
    const int fitting = std::clamp(pass_.card.shared_bytes / least, 1, sharers);
    const int bytes = std::clamp(block_budget(fitting, pass_.card), least, most);
    args_.buffer_bytes = (bytes - args_.buffers_at) / warps / kChunk * kChunk;
    for (Target& target : targets())
      target.doubled = 2 * Multiply::fill_bytes(target.matrix) <= args_.buffer_bytes;

    const size_t sums = sizeof(float) * warps * Multiply::kInputs * Multiply::kSumsPitch;
    work_.shared_bytes = std::max<size_t>(bytes, sizeof(Multiply::Rows) + sums);
    pass_.queue.add(args_, work_);
  }

  const Pass& pass_;
  Multiply args_ = {};
  int count_ = 0;
  Work work_;
};

}  // namespace

void multiply_prompt(const Pass& pass, const Product& product, const Grouping& grouping) {
  Layout(pass, product, grouping).store();
}

void multiply_gated(const Pass& pass, const Product& product, const Input& result,
                    const Grouping& grouping) {
  Layout(pass, product, grouping).join(Ending::kGate, result);
}

void multiply_mixing(const Pass& pass, const Product& product, const Input& normalised) {
  Product streams = product;
  DeviceMatrix band = product.matrices.front();
  band.rows = pass.shape.width;
  streams.matrices.clear();
  for (int c = 0; c < pass.shape.streams; ++c) {
    streams.matrices.push_back(band);
    band.data += size_of(band);
  }
  Layout(pass, streams, {}).join(Ending::kMix, pass.values.x, normalised);
}

}  // namespace lode::gpu
