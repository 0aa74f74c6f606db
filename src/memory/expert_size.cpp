#include "memory/expert_size.hpp"

namespace lode {

ExpertSize ExpertSize::of(const ExpertStacks& stacks, const Device& device) {
  ExpertSize size;
  for (size_t i = 0; i < stacks.size(); ++i) {
    size.on_card += device.expert_bytes(stacks[i].first);
    size.in_file[i] = stacks[i].first.bytes();
  }
  size.on_card = round_up(size.on_card, kSlotAlignment);
  return size;
}

size_t ExpertSize::start_in_ram(int matrix, Packing packing) const {
  size_t start = 0;
  for (const size_t bytes : std::span(in_file).first(matrix)) {
    start += packing == Packing::kBlocks ? round_up(bytes, kBlockBytes) + kBlockBytes
                                         : round_up(bytes, kSlotAlignment);
  }
  return start;
}

}  // namespace lode
