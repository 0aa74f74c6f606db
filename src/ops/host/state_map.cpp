// Where the state that the host's backends have in common lies.
#include "ops/host/host_backend.hpp"

namespace lode::host {

void History::add_to(StateMap& map) const {
  map.slots.add(values_.as<float>().data() + width_,
                product(layers_, kHistory, width_, sizeof(float)));
}

void DeltaState::add_to(StateMap& map) {
  const size_t layer_floats = product(shape_.layers, sizeof(float));
  map.slots.add(states_.data, product(layer_floats, shape_.value_heads, states_.width));
  map.slots.add(pending_.data, product(layer_floats, kMaxWindow, pending_.width));
  map.slots.add(progress_.data(), product(shape_.layers, sizeof(Progress)));
}

void Indexer::add_to(StateMap& map) const {
  const IndexerShape& shape = shape_.indexer;
  if (shape.heads == 0) return;
  open_block_.add_to(map);
  map.pages.add(block_keys_.data(), product(shape_.attention.layers, kPageSize / shape.block_size,
                                            shape.head_size, sizeof(float)));
}

StateMap HostBackend::shared_state(std::string format) {
  StateMap map;
  map.format = std::move(format);
  conv_history_.add_to(map);
  delta_state_.add_to(map);
  ngram_history_.add_to(map);
  indexer_.add_to(map);
  return map;
}

}  // namespace lode::host
