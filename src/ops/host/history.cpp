#include "ops/host/history.hpp"

#include <algorithm>

namespace lode::host {

History::History(int slots, int layers, int width)
    : layers_(layers), width_(width), values_(bytes(slots, layers, width), Pages::Size::kSmall) {}

size_t History::bytes(int slots, int layers, int width) {
  return product(1 + product(slots, layers, kHistory), width, sizeof(float));
}

std::span<float> History::cell(int layer, int slot, int position) const {
  const int ring = slot * layers_ + layer;
  return part(values_.as<float>(), 1 + ring * kHistory + position % kHistory, width_);
}

Vector History::at(int layer, const PlacedSpan& span, Rows fresh, int position) const {
  if (position < 0) return part(values_.as<float>(), 0, width_);
  if (position < span.start) return cell(layer, span.slot, position);
  return fresh[span.first + position - span.start];
}

void History::save(int layer, const Pass& pass, Rows fresh) {
  for (const PlacedSpan& span : pass.spans()) {
    for (int i = std::max(0, span.count - kHistory); i < span.count; ++i) {
      std::ranges::copy(fresh[span.first + i], cell(layer, span.slot, span.start + i).begin());
    }
  }
}

}  // namespace lode::host
