// Which experts each row goes to. ExpertWeights has the formulas.
#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.hpp"
#include "ops/host/rows.hpp"
#include "ops/shape.hpp"

namespace lode::host {

/// A visit is one row's use of one expert. Visits are numbered expert by expert, so that an expert
/// reads its weights once for all of its rows.
class Routing {
 public:
  struct Choice {
    int expert = 0;
    float weight = 0;
    int visit = 0;
  };

  /// The visits `first` … `first + count - 1` go to `expert`.
  struct Queue {
    int expert = 0;
    int first = 0;
    int count = 0;
  };

  explicit Routing(const ExpertShape& shape) : shape_(shape) {}

  /// `logits` has λ for each row.
  void route(Rows logits, ThreadPool& pool);

  /// Of all rows, each row's best first.
  std::span<const Choice> choices() const { return choices_; }
  std::span<const Choice> choices(int row) const { return part(choices(), row, shape_.used); }
  /// Of the experts that some row chose.
  std::span<const Queue> queues() const { return queues_; }
  /// The row of each visit.
  std::span<const int> visitors() const { return visitors_; }

 private:
  ExpertShape shape_;
  std::vector<Choice> choices_;
  std::vector<Queue> queues_;
  std::vector<int> visitors_;
};

}  // namespace lode::host
