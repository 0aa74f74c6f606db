// Synthetic routing with the locality that has been published for Flash-Next.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "support/random.hpp"

namespace lode::test {

/// One layer's choices. An expert's logit is a sum of parts, each of which is drawn anew after a
/// lifetime of its own: from one token to the whole subject.
class RoutingTrace {
 public:
  RoutingTrace(int experts, int used, uint64_t seed)
      : used_(used), random_(seed), parts_(experts), logits_(experts), order_(experts) {
    std::ranges::iota(order_, 0);
    change_subject();
  }

  void change_subject() {
    for (size_t part = 0; part < kScales.size(); ++part) {
      for (size_t expert = 0; expert < parts_.size(); ++expert) redraw(expert, part);
    }
  }

  /// [rows, used]
  std::vector<int32_t> next(int rows) {
    std::vector<int32_t> choices;
    const auto experts = static_cast<int>(parts_.size());
    for (int row = 0; row < rows; ++row) {
      for (size_t part = 0; part < kScales.size(); ++part) {
        const auto count = static_cast<int>(experts * kScales[part].rate + random_.uniform());
        for (int i = 0; i < count; ++i) redraw(random_.below(experts), part);
      }
      std::ranges::partial_sort(order_, order_.begin() + used_, std::greater(),
                                [&](int32_t expert) { return logits_[expert]; });
      choices.insert(choices.end(), order_.begin(), order_.begin() + used_);
    }
    return choices;
  }

 private:
  struct Scale {
    float rate;  // of redrawing, for each token
    float variance;
  };
  static constexpr std::array<Scale, 4> kScales{
      {{1, 0.38F}, {0.12F, 0.09F}, {0.015F, 0.13F}, {0, 0.4F}}};

  void redraw(size_t expert, size_t part) {
    parts_[expert][part] = std::sqrt(kScales[part].variance) * random_.normal();
    logits_[expert] = std::accumulate(parts_[expert].begin(), parts_[expert].end(), 0.0F);
  }

  int used_;
  Random random_;
  std::vector<std::array<float, kScales.size()>> parts_;
  std::vector<float> logits_;
  std::vector<int32_t> order_;
};

}  // namespace lode::test
