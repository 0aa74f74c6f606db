// The host's side of the turns in kernels/hand_over.hpp.
#pragma once

#include "gpu/operations.hpp"
#include "ops/offload.hpp"

namespace lode::gpu {

class HandOver {
 public:
  /// Seeds the card's slots. Everything that it is given outlives it.
  HandOver(Driver& driver, const Shape& shape, const Capacity& capacity, const Memory& memory,
           const WeightStore& store, ExpertSupply& supply);

  // Between passes, the backend may take either end of the slots for itself. Each call replaces the
  // last, and the experts that lay there are forgotten.
  /// The first `bytes` of Memory::expert_slots, for a prompt.
  void borrow_start(size_t bytes);
  /// The last `bytes` of the Capacity::lent_bytes that follow the slots. More counts as all.
  void borrow_end(size_t bytes);

  /// A layer's experts, in the types that they arrive in.
  const ExpertStacks& stacks(int layer) const { return supply_.layers()[layer]; }
  /// After Route, queues the kernels that bring the layer's chosen experts within reach.
  void queue_fetch(const Pass& pass, int layer) const;
  /// Queues the wait for those that the CPU computes. On the prompt path their results go among the
  /// others in `products`: [rows, used, width].
  void queue_collect(const Pass& pass, float* products = nullptr) const;

  // Both return when the kernels have ended. If the supply throws, or either side gives up on the
  // other, they throw, and leave the slots empty and fit for the next pass.
  /// Answers while the card waits within the graphs, which `launch` starts.
  void run(const std::function<void()>& launch, std::span<const Question> questions);
  /// Answers between launches, so the host may take any time. After a sweep's step, the next
  /// layer's experts may still be on their way.
  void run(std::span<const Launch> launches, std::span<const Question> questions,
           const SweepStep& step);

 private:
  /// In host memory.
  struct Exchange {
    Exchange(Arena& arena, const Shape& shape, const Capacity& capacity);

    Mailbox* mailbox;
    Mailbox* aside;  // for what is pulled beside the passes
    int32_t* experts;
    CodeGroup* input;
    float* results;
  };

  void confine(size_t first, size_t end);
  void clear_inbox();
  Turn turn(size_t number) const;
  void queue_pull(Queue& queue, const Turn& turn, int layer, int rows, int blocks) const;
  void move(int layer, std::span<const ExpertMove> moves);
  void pull_aside(int layer, std::span<const ExpertFetch> fetches);
  void await_aside();

  template <class Body>
  void attend(Body&& body);
  void await_question(int turn);
  Placement answer(int number, const Question& question, const SweepStep& step);
  void post(const Turn& turn, const Placement& placement);
  void compute(const Question& question);
  void observe_link();

  Driver& driver_;
  const Shape& shape_;
  const Capacity& capacity_;
  const Memory& memory_;
  const WeightStore& store_;
  ExpertSupply& supply_;
  Allocation allocation_;
  Exchange exchange_;
  size_t first_ = 0, end_;  // of the slots that are not borrowed
  bool pulls_aside_ = false;
  std::vector<size_t> pulled_;  // bytes, by question, in a pass that the CPU may help
};

}  // namespace lode::gpu
