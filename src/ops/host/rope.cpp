#include "ops/host/rope.hpp"

#include <cmath>

namespace lode::host {

Rope::Rope(const AttentionShape& shape, const PlaceShape& places)
    : adjacent_pairs_(shape.adjacent_pairs) {
  for (int i = 0; i < shape.rope_size / 2; ++i) {
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(shape.rope_size);
    frequencies_.push_back(1 / std::pow(shape.rope_base, exponent));
    axes_.push_back(places.of_pair(i));
  }
}

Rope Rope::over_plane(int head_size, float base) {
  Rope rope({.rope_size = head_size / 2, .rope_base = base});
  const std::vector<float> half = rope.frequencies_;
  rope.frequencies_.append_range(half);
  rope.axes_.assign(half.size(), kRow);
  rope.axes_.resize(2 * half.size(), kColumn);
  return rope;
}

void Rope::find_turns(const Place& place, std::span<float> turns) const {
  const size_t pairs = frequencies_.size();
  for (size_t i = 0; i < pairs; ++i) {
    // The models were trained with this product rounded to float32.
    const float angle = static_cast<float>(place[axes_[i]]) * frequencies_[i];
    turns[i] = std::cos(angle);
    turns[pairs + i] = std::sin(angle);
  }
}

void Rope::apply(Vector turns, std::span<float> head) const {
  const size_t pairs = frequencies_.size();
  const auto turn = [&](size_t i, float& first, float& second) {
    const float a = first;
    const float b = second;
    const float cosine = turns[i];
    const float sine = turns[pairs + i];
    first = a * cosine - b * sine;
    second = a * sine + b * cosine;
  };
  if (adjacent_pairs_) {
    for (size_t i = 0; i < pairs; ++i) turn(i, head[2 * i], head[2 * i + 1]);
  } else {
    for (size_t i = 0; i < pairs; ++i) turn(i, head[i], head[pairs + i]);
  }
}

}  // namespace lode::host
