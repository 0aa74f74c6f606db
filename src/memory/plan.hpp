// Memory is planned once, before any weight is read, so that what starts cannot run out later.
#pragma once

#include "ops/backend.hpp"

namespace lode {

/// What the caller wants room for. A 0 leaves the choice to the plan.
struct Demand {
  int context = 0;          // tokens in one sequence
  int slots = 1;            // sequences
  int rows = 0;             // in a prompt pass; rounded up to a multiple of kPromptAlignment
  bool all_logits = false;  // every row of a prompt pass has logits, not only the last
  int pages = 0;  // of the KV cache; by default a whole context for each slot that was asked for
};

/// What a model asks of any plan.
struct Footprint {
  Shape shape;
  int trained_context = 0;
  size_t weight_bytes = 0;  // on the device
};

struct Plan {
  int context = 0;  // Capacity::context is longer, since drafts run ahead of the last token
  Capacity capacity;
  size_t weight_bytes = 0;
  size_t working_bytes = 0;
};

/// The pages of a sequence that has read so many tokens. Drafts run ahead of the last.
inline int pages_for(int tokens) { return ceil_div(tokens + kMaxWindow, kPageSize); }

/// Prompt passes end at multiples of this position, so that their size never changes a result.
inline constexpr int kPromptAlignment = 64;

/// The plan for a device with `free_bytes` to give. Depends on nothing but its arguments, and
/// rejects, with the numbers, what does not fit.
Plan make_plan(const Footprint& model, const Demand& demand, const Device& device,
               size_t free_bytes);

/// The RAM for the conversation cache, out of what the model leaves free.
size_t cache_ram_bytes(size_t spare_ram_bytes);

}  // namespace lode
