#include "model/logits.hpp"

#include <algorithm>

#include "model/forward.hpp"

namespace lode {
namespace {

// Keys apart from those of round_program.
constexpr int kLogitKey = 100;
constexpr int kDraftLogitKey = 101;

}  // namespace

Demand logit_demand(size_t tokens, int pass_rows) {
  return {.context = static_cast<int>(tokens), .rows = pass_rows, .all_logits = true};
}

LogitReader::LogitReader(Runner& runner, std::span<const Token> tokens, const LogitOptions& options)
    : runner_(runner),
      options_(options),
      rows_(static_cast<int>(tokens.size()) - (options.draft ? 1 : 0)) {
  runner.model().check_tokens(tokens, "the text", options.images);
  runner.restart(0, tokens, options.images);
}

std::span<const float> LogitReader::next() {
  Sequence& sequence = runner_.sequence(0);
  const bool decodes = options_.window > 0;
  const int count = std::min(decodes ? options_.window : runner_.prompt_rows(sequence),
                             rows_ - sequence.position);
  if (count <= 0) return {};

  Program program;
  if (decodes) program.key = options_.draft ? kDraftLogitKey : kLogitKey;
  program.body = [&weights = runner_.weights(), draft = options_.draft](Ops& ops) {
    forward(ops, weights);
    if (draft) forward_draft(ops, weights);
    ops.head(draft ? weights.draft->head : weights.head, HeadRows::kAll);
  };
  while (runner_.encode_step({0, count})) {
  }
  runner_.run(decodes ? Path::kDecode : Path::kPrompt, Rows{0, count}, program);
  sequence.position += count;

  logits_.resize(static_cast<size_t>(count) * runner_.model().shape().vocabulary);
  runner_.backend().copy_logits(logits_);
  return logits_;
}

std::vector<float> all_logits(Runner& runner, std::span<const Token> tokens,
                              const LogitOptions& options) {
  std::vector<float> all;
  LogitReader reader(runner, tokens, options);
  for (auto rows = reader.next(); !rows.empty(); rows = reader.next()) {
    all.append_range(rows);
  }
  return all;
}

}  // namespace lode
