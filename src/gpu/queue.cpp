#include "gpu/queue.hpp"

namespace lode::gpu {

void Queue::request_stamps(uint64_t* stamps) {
  for (size_t i = 0; i < launches_.size(); ++i) stage(i).stamp = stamps + i;
}

void Queue::clear() {
  launches_.clear();
  work_.clear();
  questions_.clear();
}

}  // namespace lode::gpu
