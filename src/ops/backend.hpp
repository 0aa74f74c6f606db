// The seam between the forward pass (model/) and its implementations: the reference in this folder,
// cpu/ and gpu/.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/memory.hpp"
#include "ops/batch.hpp"
#include "ops/operands.hpp"
#include "ops/shape.hpp"
#include "ops/state_map.hpp"

namespace lode {

class ExpertSupply;
class TowerOps;

enum class HeadRows : uint8_t {
  kAll,
  kLast,  // one for each span: its last row, or after `sample` its last accepted row
};

/// The operations of a pass. They work on values that the backend keeps for every row: the residual
/// X, a branch's input x and gains g, and the logits. operands.hpp has the formulas.
class Ops {
 public:
  virtual ~Ops() = default;

  /// X_c = table[token], or in an image its vector, for every stream c.
  virtual void embed(const Matrix& table) = 0;
  virtual void add_ngram(const NgramWeights& weights) = 0;
  /// Sets x and g.
  virtual void read(const ReadWeights& weights) = 0;

  // The branches. Each computes y from x, and then X_c += g_c y.
  virtual void delta_net(const DeltaNetWeights& weights) = 0;
  virtual void attention(const AttentionWeights& weights) = 0;
  virtual void feed_forward(const FeedForwardWeights& weights) = 0;
  virtual void experts(const ExpertWeights& weights) = 0;

  /// logits = weights x, for the rows named. `weights` may be the first rows of an adopted matrix,
  /// a multiple of 32, and then only their tokens can be picked.
  virtual void head(const Matrix& weights, HeadRows rows) = 0;
  /// Picks a token from each row of logits. After HeadRows::kAll, a span's first row is accepted,
  /// and each later one for as long as its token is the pick of the row before it.
  virtual void sample() = 0;

  /// Turns each row into a cell of the draft layer. A row's next token is what `sample` picked for
  /// it, if anything; else the token of the span's next row; else Span::following, or 0.
  virtual void join(const JoinWeights& weights) = 0;
  /// After HeadRows::kLast, picks each span's draft number `step` (from 0) with its sampler and
  /// without steering. The draft would stand two positions after the row.
  virtual void propose(int step) = 0;
  /// Shrinks each span to one decode-path row: the one that `propose` last read, with its X and x,
  /// moved on by one position. Its next token is the proposal.
  virtual void follow() = 0;
};

/// What a matrix is for, which decides how a backend stores it and rounds its input.
enum class Use : uint8_t {
  kProduct,  // if quantised, it takes its input as int8 (rounding.hpp)
  kPrecise,  // a router, the indexer or a hyper-connection: never takes int8
  kLookup,   // an embedding
  kTied,     // both kProduct and kLookup
};

/// A sequence of operations. Programs with the same non-zero `key` call the same operations with
/// the same weights, so that a backend may record one and replay it.
struct Program {
  int key = 0;
  std::function<void(Ops&)> body;
  /// Work of the caller's, which a backend may do where it would only wait for its device.
  std::function<void()> meanwhile{};
  int stem = 0;  // programs with the same non-zero one are alike until their first `join`
};

/// Time spent in one kind of stage while profiling, and the weights that it read.
struct StageTime {
  std::string name;
  int64_t calls = 0;
  double seconds = 0;
  double bytes = 0;
};

/// Values that tests and diagnostics can read between the operations of a program whose key is 0.
enum class Probe : uint8_t {
  kResidual,  // X: [rows, C D]
  kBranch,    // y of the last branch: [rows, D]
  kExperts,   // the last `experts` call's choices, best first: [rows, k]
};

/// A model's state and working memory on one device. One thread uses it at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Takes in weights that lie in a mapped file, which outlives the backend. The results describe
  /// the same weights, but only this backend may follow their pointers. Matrices are a multiple of
  /// 32 columns wide.
  virtual Matrix adopt(const Matrix& weights, Use use) = 0;
  virtual MatrixStack adopt(const MatrixStack& weights) = 0;
  /// Copies the values.
  virtual Vector adopt(Vector values) = 0;

  /// With Capacity::expert_bytes, seeds the slots and takes routed experts from `supply` from now
  /// on. The supply outlives every run.
  virtual void offload(ExpertSupply& /*supply*/) {}

  /// Runs the program on the batch, and returns when it has finished.
  virtual void run(const Batch& batch, const Program& program) = 0;

  /// Gives up the rows of a sweep (SweepStep), whether or not it has reached its end.
  virtual void end_sweep() {}

  // Results of the last run, valid until the next.
  /// What `sample` picked, for each row of logits.
  virtual std::span<const Token> picks() const = 0;
  /// What `propose` picked for a span, by step.
  virtual std::span<const Proposal> proposals(int span) const = 0;
  /// Copies the leading rows that `sample` read, or else the last `head` made: [rows, V].
  virtual void copy_logits(std::span<float> out) = 0;

  /// Saves and loads sequences between runs, for as long as the backend lives.
  virtual StateMap state_map() = 0;
  /// Until the next call, no page from number `pages` on holds anything or is written. At first
  /// that is so for all.
  virtual void use_pages(int /*pages*/) {}

  virtual std::vector<float> probe(Probe what) = 0;
  /// Replaces X, so that two backends can be compared layer by layer on the same input.
  virtual void set_residual(std::span<const float> values) = 0;

  /// While on, runs are timed stage by stage. Turning it on clears the times.
  virtual void set_profiling(bool on) = 0;
  virtual std::vector<StageTime> profile() const = 0;
};

/// Somewhere to run a model. It outlives the backends that it opens.
class Device {
 public:
  virtual ~Device() = default;

  /// Such as "NVIDIA H100 80GB HBM3" or "CPU (AVX-512 VNNI)".
  virtual std::string name() const = 0;
  /// Changes with the card, its driver and its kernels. Empty for a device that needs no self-test.
  virtual std::string fingerprint() const { return {}; }
  /// The memory (VRAM for a GPU, else RAM) that is free now.
  virtual size_t free_bytes() const = 0;
  /// After a failure, throws if the device is lost to this process. No backend may be running.
  virtual void check() {}
  /// Rows of a prompt pass from which this device gains no more speed.
  virtual int prompt_rows() const = 0;
  /// What `open` takes for KV, recurrent state and working memory. Refuses, with an InputError, a
  /// shape that the device cannot run.
  virtual size_t working_bytes(const Shape& shape, const Capacity& capacity) const = 0;
  /// What an adopted matrix takes.
  virtual size_t weight_bytes(const Matrix& weights, Use use) const = 0;
  /// The same for one matrix of a stack.
  virtual size_t expert_bytes(const Matrix& weights) const {
    return weight_bytes(weights, Use::kProduct);
  }

  /// Host memory that a StateMap copies to and from at full speed. It must not outlive the device.
  virtual std::shared_ptr<void> allocate_host(size_t bytes) {
    const auto pages = std::make_shared<Pages>(bytes);
    return {pages, pages->data()};
  }

  /// Whether its backends can do with a Capacity::expert_bytes. `working_bytes` includes those.
  virtual bool offloads() const { return false; }
  /// What a prompt's passes then borrow of the slots, beside the room for a layer's experts.
  /// `working_bytes` leaves it out.
  virtual size_t prompt_bytes(const Shape& /*shape*/, const Capacity& /*capacity*/) const {
    return 0;
  }
  /// The part of `working_bytes` that lies right after the slots, and is needed only as it fills.
  virtual size_t lendable_bytes(const Shape& /*shape*/, const Capacity& /*capacity*/) const {
    return 0;
  }
  /// Lets the device read whole pages of the caller's for as long as the result lives, as it can
  /// those of `allocate_host`. Null if the system refuses.
  virtual std::shared_ptr<void> pin(std::span<std::byte> /*pages*/) { return nullptr; }

  /// Null if it leaves a vision tower's arithmetic to the CPU.
  virtual std::shared_ptr<TowerOps> open_tower() { return nullptr; }

  virtual std::unique_ptr<Backend> open(const Shape& shape, const Capacity& capacity) = 0;
};

}  // namespace lode
