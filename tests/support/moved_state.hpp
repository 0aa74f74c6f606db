// The check that every backend's StateMap must pass.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "model/forward.hpp"
#include "model/runner.hpp"
#include "support/random.hpp"

namespace lode::test {

/// Reads a prompt and a window, of which two rows are kept. Then moves the sequence to another slot
/// and other pages of another backend, and expects the same bytes from there on.
inline void expect_moved_state_to_resume(const Model& model, Device& device, int prompt,
                                         const OffloadOptions& offload = {}) {
  constexpr int kWindow = 4;
  const std::vector<Token> tokens = Random(3).tokens(prompt + 3 * kWindow, 256);
  Demand demand{.context = 2 * kPageSize, .slots = 2, .rows = prompt};
  Runner live(model, device, demand);
  Sequence& sequence = live.restart(0, tokens);
  live.run(Path::kPrompt, {0, prompt}, reading_program(live.weights()));
  sequence.position = prompt;
  live.run(Path::kDecode, {0, kWindow}, reading_program(live.weights()));
  sequence.position += 2;

  demand.offload = offload;
  Runner other(model, device, demand);
  other.cover(0, 1);
  Sequence& moved = other.restart(1, tokens);
  moved.position = sequence.position;
  other.cover(1, moved.position);
  const StateMap from = live.backend().state_map();
  const StateMap to = other.backend().state_map();
  std::vector<std::byte> bytes(std::max(from.slots.bytes(), from.pages.bytes()));
  from.slots.save(0, bytes.data());
  to.slots.load(1, bytes.data());
  for (size_t page = 0; page < moved.pages.size(); ++page) {
    from.pages.save(sequence.pages[page], bytes.data());
    to.pages.load(moved.pages[page], bytes.data());
  }

  // The model's logits for a window, and then the draft layer's for the next.
  const auto go_on = [&](Runner& runner, int slot) {
    const Weights& weights = runner.weights();
    const size_t count = size_t{kWindow} * model.shape().vocabulary;
    std::vector<float> logits(2 * count);
    for (const bool second : {false, true}) {
      const auto body = [&](Ops& ops) {
        forward(ops, weights);
        ops.head(weights.head, HeadRows::kAll);
        if (!weights.draft) return;
        forward_draft(ops, weights);
        if (second) ops.head(weights.draft->head, HeadRows::kAll);
      };
      runner.run(Path::kDecode, {slot, kWindow}, {.key = 0, .body = body});
      runner.sequence(slot).position += kWindow;
      runner.backend().copy_logits(std::span(logits).subspan(second ? count : 0, count));
    }
    return logits;
  };
  EXPECT_TRUE(go_on(other, 1) == go_on(live, 0));
}

}  // namespace lode::test
