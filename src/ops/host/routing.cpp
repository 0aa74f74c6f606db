#include "ops/host/routing.hpp"

#include <utility>

#include "ops/host/arithmetic.hpp"
#include "ops/host/top_k.hpp"

namespace lode::host {

void Routing::route(Rows logits, ThreadPool& pool) {
  const auto used = static_cast<size_t>(shape_.used);
  choices_.resize(product(logits.count, used));
  pool.run(logits.count, [&](int row, int) {
    std::vector<int> best(used);
    top_k(logits[row], best);
    std::vector<float> weights(used);
    for (size_t i = 0; i < used; ++i) weights[i] = logits[row][static_cast<size_t>(best[i])];
    softmax(weights);
    for (size_t i = 0; i < used; ++i) choices_[product(row, used) + i] = {best[i], weights[i]};
  });

  std::vector<int> next(product(shape_.count));  // each expert's visitors, and then its next visit
  for (const Choice& choice : choices_) ++next[static_cast<size_t>(choice.expert)];
  queues_.clear();
  for (int expert = 0, first = 0; expert < shape_.count; ++expert) {
    const int count = std::exchange(next[static_cast<size_t>(expert)], first);
    if (count > 0) queues_.push_back({expert, first, count});
    first += count;
  }
  visitors_.resize(choices_.size());
  for (size_t i = 0; i < choices_.size(); ++i) {
    choices_[i].visit = next[static_cast<size_t>(choices_[i].expert)]++;
    visitors_[static_cast<size_t>(choices_[i].visit)] = static_cast<int>(i / used);
  }
}

}  // namespace lode::host
