// One attention layer by itself, which reaches any position quickly.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "model/comparison.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"
#include "support/tiny_model.hpp"

namespace lode::test {

struct AttentionCase {
  std::string name;
  int query_heads, kv_heads, head_size;
  int budget;  // of the indexer; 0 for none
  KvType kv;
  int start;  // the first position that attends
  int rows;   // of the prompt from there

  /// The rows that are decoded after the prompt.
  static constexpr int kDecoded = 2 * kMaxWindow;

  int end() const { return start + rows; }

  std::filesystem::path write_model(const TempFolder& folder) const {
    TinyModel tiny = TinyModel::of(budget > 0 ? Arch::kQwen4Exp : Arch::kLlama);
    tiny.context = 1 << 18;
    tiny.width = 64;
    tiny.layers = tiny.attention_interval = budget > 0 ? 2 : 1;
    tiny.heads_per_ngram = tiny.delta_key_heads = tiny.delta_value_heads = 1;
    tiny.query_heads = query_heads;
    tiny.kv_heads = kv_heads;
    tiny.head_size = head_size;
    tiny.indexer_budget = budget;
    tiny.draft = budget > 0 ? Draft::kInFile : Draft::kNone;  // the last layer is never far
    return tiny.write(folder.path());
  }
};

/// Two sequences of random tokens, whose embeddings go straight to the model's last layer.
class AttentionRig {
 public:
  AttentionRig(const Model& model, Device& device, const AttentionCase& own,
               const OffloadOptions& offload = {})
      : runner_(model, device,
                {.context = own.end() + AttentionCase::kDecoded,
                 .slots = 2,
                 .rows = std::max(2 * own.rows, 1024),
                 .kv = own.kv,
                 .offload = offload}) {
    for (const int slot : {0, 1}) {
      runner_.restart(slot, Random(slot).tokens(runner_.plan().context, kEndOfText));
    }
  }

  Runner& runner() { return runner_; }

  /// Stores a slot's keys and values up to `position`, without attending.
  void skip_to(int position, int slot = 0) {
    AttentionWeights cells = std::get<AttentionWeights>(block().mixer);
    cells.query = {};
    while (const int left = position - runner_.sequence(slot).position) {
      run(Path::kPrompt, {{slot, std::min(left, runner_.plan().capacity.rows)}}, cells);
    }
  }

  /// Returns y.
  std::vector<float> attend(Path path, const std::vector<Rows>& spans) {
    return run(path, spans, std::get<AttentionWeights>(block().mixer));
  }

 private:
  const Block& block() const { return runner_.weights().blocks.back(); }

  std::vector<float> run(Path path, const std::vector<Rows>& spans,
                         const AttentionWeights& weights) {
    std::vector<float> branch;
    runner_.run(path, spans, {.key = 0, .body = [&](Ops& ops) {
                                ops.embed(runner_.weights().embedding);
                                ops.read(block().mixer_input);
                                ops.attention(weights);
                                if (weights.query) branch = runner_.backend().probe(Probe::kBranch);
                              }});
    for (const Rows& rows : spans) runner_.sequence(rows.slot).position += rows.count;
    return branch;
  }

  Runner runner_;
};

/// Holds the end of the prompt and the decoded rows to the reference with the same KV type.
/// Rounding can change a block at the indexer's cut, so some rows may be further off.
inline void expect_attention_of_reference(const Model& model, Device& device, Device& plain,
                                          const AttentionCase& own) {
  const int checked = std::min(own.rows, own.start > 1000 ? 16 : 100);
  const size_t width = model.shape().width;
  AttentionRig tested(model, device, own);
  AttentionRig reference(model, plain, own);
  const auto expect_near = [&](const std::vector<float>& found, const std::vector<float>& wanted) {
    std::vector<double> errors;
    for (size_t first = 0; first < wanted.size(); first += width) {
      Deviation row;
      for (size_t i = first; i < first + width; ++i)
        row.add(found[found.size() - wanted.size() + i], wanted[i]);
      ASSERT_LT(row.relative(), 1);
      errors.push_back(row.relative());
    }
    std::ranges::sort(errors);
    EXPECT_LT(errors[errors.size() * 3 / 4], own.kv.value_bits == 4 ? 0.02 : 0.004);
  };

  tested.skip_to(own.start);
  reference.skip_to(own.end() - checked);
  expect_near(tested.attend(Path::kPrompt, {{0, own.rows}}),
              reference.attend(Path::kPrompt, {{0, checked}}));
  std::vector<float> decoded;
  for (const int count : {1, kMaxWindow, kMaxWindow - 1}) {
    decoded.append_range(tested.attend(Path::kDecode, {{0, count}}));
  }
  expect_near(decoded, reference.attend(Path::kPrompt, {{0, AttentionCase::kDecoded}}));
}

/// Compares a whole prompt and single decoded rows on `plain` with shorter passes and windows on
/// `other`, which has a second sequence before them.
inline void expect_same_attention(AttentionRig& plain, AttentionRig& other,
                                  const AttentionCase& own) {
  plain.skip_to(own.start);
  std::vector<float> expected = plain.attend(Path::kPrompt, {{0, own.rows}});
  const size_t width = expected.size() / own.rows;
  for (int i = 0; i < AttentionCase::kDecoded; ++i) {
    expected.append_range(plain.attend(Path::kDecode, {{0, 1}}));
  }

  other.skip_to(own.start / 2 + 1, 1);
  other.skip_to(own.start);
  std::vector<float> found;
  Random random(own.rows);
  const auto read_to = [&](int end, Path path, int most) {
    while (const int left = end - other.runner().sequence(0).position) {
      const int count = std::min(left, 1 + random.below(most));
      std::vector<Rows> spans = {{0, count}};
      if (random.below(2) == 0) spans.insert(spans.begin(), {1, 1 + random.below(2)});
      const std::vector<float> rows = other.attend(path, spans);
      found.append_range(std::span(rows).last(count * width));
    }
  };
  read_to(own.end(), Path::kPrompt, own.rows / 3);
  read_to(own.end() + AttentionCase::kDecoded, Path::kDecode, kMaxWindow);
  const size_t same = std::ranges::mismatch(found, expected).in2 - expected.begin();
  EXPECT_EQ(same / width, expected.size() / width) << "is the first row that differs";
}

}  // namespace lode::test
