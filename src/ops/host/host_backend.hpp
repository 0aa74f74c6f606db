// What the reference and the CPU backend have in common.
#pragma once

#include <deque>
#include <vector>

#include "base/thread_pool.hpp"
#include "ops/backend.hpp"
#include "ops/host/delta_state.hpp"
#include "ops/host/history.hpp"
#include "ops/host/indexer.hpp"
#include "ops/host/pass.hpp"
#include "ops/host/rope.hpp"
#include "ops/host/routing.hpp"
#include "ops/host/rows.hpp"

namespace lode::host {

/// Keeps the rows of a pass and the sequences' state, and implements the operations that are little
/// more than a product. A subclass supplies the product, `read`, the branches and the KV cache.
class HostBackend : public Backend, protected Ops {
 public:
  /// What the constructor takes. Refuses a shape that the host's state cannot hold.
  static size_t working_bytes(const Shape& shape, const Capacity& capacity, int threads);

  using Backend::adopt;
  MatrixStack adopt(const MatrixStack& weights) final { return weights; }
  Vector adopt(Vector values) final;

  void run(const Batch& batch, const Program& program) final;

  std::span<const Token> picks() const final { return picks_; }
  std::span<const Proposal> proposals(int span) const final { return pass_.span(span).proposals; }
  void copy_logits(std::span<float> out) final;
  std::vector<float> probe(Probe what) final;
  void set_residual(std::span<const float> values) final;
  void set_profiling(bool on) final;
  std::vector<StageTime> profile() const final { return stages_; }

 protected:
  HostBackend(const Shape& shape, const Capacity& capacity, int threads);

  /// out = weights in, row by row.
  virtual void multiply(const Matrix& weights, Rows in, Rows out) = 0;
  virtual void look_up(const Matrix& table, Token token, std::span<float> out) const = 0;

  /// All state but the KV cache.
  StateMap shared_state(std::string format);
  /// X_c += g_c y, for one row.
  void add_branch(int row);
  /// J for each row, valid until the next call. Takes scratch rows.
  std::span<const Selection> select_positions(const AttentionWeights& weights);
  /// Writes β ‖ γ from the projections `alpha` and `beta` of one row.
  static void find_gates(const DeltaNetWeights& weights, Vector alpha, Vector beta,
                         std::span<float> out);
  /// `width` values for each row of the pass, valid until scratch_ is cleared.
  Rows scratch_rows(int width) { return scratch_.rows(pass_.size(), width); }

  const Shape shape_;
  ThreadPool pool_;
  Pass pass_;
  Rope rope_;
  Routing routing_;
  History conv_history_;  // u
  DeltaState delta_state_;
  Arena scratch_;  // each operation starts by clearing it

  // One row for each row of the pass.
  Rows residual_;  // X
  Rows input_;     // x
  Rows gains_;     // g
  Rows branch_;    // y
  Rows turns_;     // the angles of rope at the row's place

 private:
  void embed(const Matrix& table) final;
  void add_ngram(const NgramWeights& weights) final;
  void head(const Matrix& weights, HeadRows rows) final;
  void sample() final;
  void join(const JoinWeights& weights) final;
  void propose(int step) final;
  void follow() final;

  void fit_rows_to_pass();
  Vector emittable_logits(int row) const;

  int max_logit_rows_;
  Arena row_memory_;
  Rows logits_;                  // of the last head, in one of the next two
  Rows main_logits_;             // that `copy_logits` reads
  Rows draft_logits_;            // of a head of last rows that follows `sample`
  std::vector<int> logit_rows_;  // the row of the pass behind each row of logits
  std::vector<Token> picks_;
  const Batch* batch_ = nullptr;  // during `run`

  History ngram_history_;  // Y
  Indexer indexer_;
  std::vector<Selection> selections_;
  std::deque<std::vector<float>> vectors_;
  bool profiling_ = false;
  std::vector<StageTime> stages_;
};

}  // namespace lode::host
