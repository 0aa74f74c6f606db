#include "engine/penalties.hpp"

#include <limits>

namespace lode {
namespace {

size_t window_of(const Sampling& sampling) {
  const bool any = sampling.presence_penalty != 0 || sampling.frequency_penalty != 0 ||
                   sampling.repetition_penalty != 1;
  if (!any) return 0;
  return sampling.penalty_window < 0 ? std::numeric_limits<size_t>::max() : sampling.penalty_window;
}

}  // namespace

Penalties::Penalties(const Sampling& sampling)
    : sampling_(sampling), window_(window_of(sampling)) {}

void Penalties::push(Token token) {
  if (window_ == 0) return;
  answer_.push_back(token);
  count(token, +1);
  if (answer_.size() > window_) count(answer_[answer_.size() - 1 - window_], -1);
}

void Penalties::pop() {
  if (window_ == 0) return;
  if (answer_.size() > window_) count(answer_[answer_.size() - 1 - window_], +1);
  count(answer_.back(), -1);
  answer_.pop_back();
}

void Penalties::count(Token token, int change) {
  int& total = counts_[token];
  total += change;
  if (total == 0) counts_.erase(token);
}

std::vector<Adjustment> Penalties::adjustments() const {
  std::vector<Adjustment> list;
  list.reserve(counts_.size() + sampling_.logit_bias.size());
  auto bias = sampling_.logit_bias.begin();
  const auto end = sampling_.logit_bias.end();
  for (const auto& [token, count] : counts_) {
    for (; bias != end && bias->first < token; ++bias)
      list.push_back({bias->first, 1, bias->second});
    const float own = bias != end && bias->first == token ? (bias++)->second : 0;
    const float penalty =
        sampling_.presence_penalty + sampling_.frequency_penalty * static_cast<float>(count);
    list.push_back({token, sampling_.repetition_penalty, own - penalty});
  }
  for (; bias != end; ++bias) list.push_back({bias->first, 1, bias->second});
  return list;
}

}  // namespace lode
