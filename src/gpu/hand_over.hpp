// The host's side of the turns in kernels/hand_over.hpp.
#pragma once

#include "gpu/operations.hpp"

namespace lode::gpu {

class HandOver {
 public:
  /// Seeds the card's slots. Everything that it is given outlives it.
  HandOver(Driver& driver, const Shape& shape, const Capacity& capacity, const Memory& memory,
           const WeightStore& store, ExpertSupply& supply);

  /// After Route, queues the kernels that bring the layer's chosen experts within reach.
  void queue_fetch(const Pass& pass, int layer) const;
  /// Queues the wait for those that the CPU computes.
  void queue_collect(const Pass& pass) const;

  // Both return when the kernels have ended. If the supply throws, or either side gives up on the
  // other, they throw, and leave the slots empty and fit for the next pass.
  /// Answers while the card waits within its graph.
  void run(Graph& graph, std::span<const Question> questions);
  /// Answers between launches, so the host may take any time.
  void run(std::span<const Launch> launches, std::span<const Question> questions);

 private:
  /// In host memory.
  struct Exchange {
    Exchange(Arena& arena, const Shape& shape, const Capacity& capacity);

    Mailbox* mailbox;
    int32_t* experts;
    CodeGroup* input;
    float* results;
  };

  void clear_inbox();
  Turn turn(size_t number) const;
  void queue_pull(Queue& queue, const Turn& turn, int layer, int rows) const;

  template <class Body>
  void attend(Body&& body);
  void await_question(int turn);
  /// Returns the bytes that the card is to pull.
  size_t answer(int turn, const Question& question);
  /// Returns whether it leaves any expert to the CPU.
  bool post(int turn, const Placement& placement, std::span<const int32_t> choices);

  Driver& driver_;
  const Shape& shape_;
  const Memory& memory_;
  const WeightStore& store_;
  ExpertSupply& supply_;
  Allocation allocation_;
  Exchange exchange_;
  std::vector<size_t> pulled_;  // bytes, by question
};

}  // namespace lode::gpu
