#include "gpu/queue.hpp"

#include "gpu/knob.hpp"

namespace lode::gpu {

void Queue::tune() { for (size_t i = 0; i < launches_.size(); ++i) { const int late = knob("K_LATE", 1); stage(i).late = late == 2 ? work_[i].weight_bytes > 8000000 : late; stage(i).touch = knob("K_TOUCH", 0); } } /*KNOB*/

void Queue::request_stamps(uint64_t* stamps) {
  for (size_t i = 0; i < launches_.size(); ++i) stage(i).stamp = stamps + i;
}

void Queue::clear() {
  launches_.clear();
  work_.clear();
}

}  // namespace lode::gpu
