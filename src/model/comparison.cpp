#include "model/comparison.hpp"

#include <algorithm>
#include <cmath>

namespace lode {
namespace {

/// What a stage left in a backend. Values that it does not produce are empty.
struct Snapshot {
  std::vector<float> residual, branch, experts;
};

Snapshot take_snapshot(Backend& backend, Stage stage) {
  Snapshot snapshot;
  if (is_branch(stage)) snapshot.branch = backend.probe(Probe::kBranch);
  if (stage == Stage::kExperts) snapshot.experts = backend.probe(Probe::kExperts);
  snapshot.residual = backend.probe(Probe::kResidual);
  return snapshot;
}

std::span<const float> row_of(const std::vector<float>& values, int row, int rows) {
  const size_t width = values.size() / rows;
  return std::span(values).subspan(row * width, width);
}

/// The rank of the best expert of `chosen` that is not among `others`, or else their number.
size_t first_unshared(std::span<const float> chosen, std::span<const float> others) {
  const auto unshared = [&](float expert) { return !std::ranges::contains(others, expert); };
  return std::ranges::find_if(chosen, unshared) - chosen.begin();
}

/// `before` is the residual that both sides started from, or empty if the stage replaces it.
void compare_stage(const Snapshot& found, const Snapshot& expected,
                   const std::vector<float>& before, int rows, StageReport& report) {
  report.rows += rows;
  for (int row = 0; row < rows; ++row) {
    const auto of = [&](const std::vector<float>& values) { return row_of(values, row, rows); };
    const size_t used = of(expected.experts).size();
    const size_t rank = std::min(first_unshared(of(found.experts), of(expected.experts)),
                                 first_unshared(of(expected.experts), of(found.experts)));
    if (rank < used) {
      ++(rank >= used / 2 ? report.near_ties : report.misrouted);
      continue;
    }

    const auto add = [&](Deviation& deviation, std::span<const float> values,
                         std::span<const float> references, std::span<const float> base) {
      for (size_t i = 0; i < references.size(); ++i) {
        const double origin = base.empty() ? 0 : base[i];
        deviation.add(values[i] - origin, references[i] - origin);
      }
    };
    add(report.branch, of(found.branch), of(expected.branch), {});
    add(report.update, of(found.residual), of(expected.residual), of(before));
  }
}

Weights cut_to(Depth depth, Weights weights) {
  constexpr int kSampleLogits = 1024;
  if (depth == Depth::kWhole) return weights;
  const auto attention = std::ranges::find_if(weights.blocks, [](const Block& block) {
    return std::holds_alternative<AttentionWeights>(block.mixer);
  });
  if (attention != weights.blocks.end()) weights.blocks.erase(attention + 1, weights.blocks.end());
  weights.head = weights.head.slice(0, std::min(kSampleLogits, weights.head.rows));
  weights.draft.reset();
  return weights;
}

/// Returns the model's logits for the last row.
std::vector<float> run_observed(Runner& runner, Path path, int count, Depth depth,
                                const Observer& observe) {
  const Weights weights = cut_to(depth, runner.weights());
  runner.run(path, Rows{0, count}, {.key = 0, .body = [&](Ops& ops) {
                                      forward(ops, weights, observe);
                                      ops.head(weights.head, HeadRows::kLast);
                                      if (weights.draft) forward_draft(ops, weights, observe);
                                    }});
  runner.sequence(0).position += count;
  std::vector<float> logits(weights.head.rows);
  runner.backend().copy_logits(logits);
  return logits;
}

}  // namespace

double Deviation::relative() const { return error_ == 0 ? 0 : std::sqrt(error_ / size_); }

void compare_pass(Runner& reference, Runner& tested, Path path, int count, Report& report,
                  Depth depth) {
  std::vector<Snapshot> expected;
  const std::vector<float> expected_logits =
      run_observed(reference, path, count, depth, [&](int /*layer*/, Stage stage) {
        expected.push_back(take_snapshot(reference.backend(), stage));
      });

  size_t index = 0;
  const std::vector<float> nothing;
  const std::vector<float> logits =
      run_observed(tested, path, count, depth, [&](int layer, Stage stage) {
        if (index == report.stages.size())
          report.stages.push_back({.layer = layer, .stage = stage});
        compare_stage(take_snapshot(tested.backend(), stage), expected[index],
                      replaces_residual(stage) ? nothing : expected[index - 1].residual, count,
                      report.stages[index]);
        tested.backend().set_residual(expected[index++].residual);
      });
  for (size_t i = 0; i < logits.size(); ++i) report.logits.add(logits[i], expected_logits[i]);
}

}  // namespace lode
