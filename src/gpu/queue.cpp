#include "gpu/queue.hpp"

namespace lode::gpu {

void Queue::request_stamps(uint64_t* stamps) {
  for (size_t i = 0; i < launches_.size(); ++i) stage(i).stamp = stamps + i;
}

void Queue::plan_ahead(int rows) {
  const size_t step = static_cast<size_t>(KNOBR("AH", rows, 0)) << 20;
  const size_t lead = KNOBR("AL", rows, 2);
  const size_t far = KNOBR("AF", rows, 5);
  const int early = KNOBR("EA", rows, 0);
  size_t next = 0, piece = 0, done = 0;
  for (size_t i = 0; i < work_.size(); ++i) {
    stage(i).early = (work_[i].early_bit & early) != 0;
    if (step == 0 || launches_[i].kernel == "ExpertsUp" ||
        (launches_[i].kernel == "Route" && KNOBR("AR", rows, 0)))
      continue;
    if (next < i + lead) {
      next = i + lead;
      piece = done = 0;
    }
    while (next < work_.size() && piece >= work_[next].streamed.size()) {
      ++next;
      piece = 0;
    }
    if (next >= work_.size() || next > i + far) continue;
    const auto all = work_[next].streamed[piece];
    const size_t bytes = all.size() - done < step * 5 / 4 ? all.size() - done : step;
    const Extent& grid = work_[i].grid;
    const int blocks = std::min(grid.x * grid.y * grid.z, 132);
    if (blocks < 16) continue;
    stage(i).ahead = all.data() + done;
    stage(i).ahead_bytes = static_cast<int>(bytes);
    stage(i).ahead_share = round_up(ceil_div(static_cast<int>(bytes), blocks), 128);
    done += bytes;
    if (done == all.size()) {
      ++piece;
      done = 0;
    }
  }
}

void Queue::clear() {
  launches_.clear();
  work_.clear();
  questions_.clear();
}

}  // namespace lode::gpu
