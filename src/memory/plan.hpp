// Memory is planned once, before any weight is read, so that what starts cannot run out later.
#pragma once

#include "memory/expert_size.hpp"
#include "memory/offload_options.hpp"

namespace lode {

/// What the caller wants room for. A 0 leaves the choice to the plan.
struct Demand {
  int context = 0;          // tokens in one sequence
  int slots = 1;            // sequences
  int rows = 0;             // in a prompt pass; rounded up to a multiple of kPromptAlignment
  bool all_logits = false;  // every row of a prompt pass has logits, not only the last
  int pages = 0;  // of the KV cache; by default a whole context for each slot that was asked for
  /// Whether a prompt's rows may go through the draft layer's experts, when those are offloaded.
  /// They are often the largest by far, and would then decide the least cache. If not, the
  /// layer only guesses, and so may have its experts narrowed.
  bool prompt_drafts = true;
  size_t other_ram_bytes = 0;  // that the caller will take, and the experts must leave
  KvType kv{};
  OffloadOptions offload{};
};

/// What a model asks of any plan.
struct Footprint {
  Shape shape;
  int trained_context = 0;
  size_t weight_bytes = 0;            // on the device, with all routed experts
  std::vector<ExpertSize> experts{};  // by ExpertWeights::index
  bool has_draft_layer = false;
  bool has_i8_experts = false;
  std::optional<ExpertSize> narrow_draft{};  // the draft layer's Q8_0 experts as Q4_0

  /// With those in the place of the file's.
  Footprint narrowed() const;
};

/// What a machine has to give.
struct Room {
  size_t device_bytes = 0;  // free
  size_t driver_bytes = 0;  // that this process has of a card before it loads anything
  size_t ram_bytes = 0;     // free

  /// As it is now.
  static Room of(const Device& device);
};

/// The RAM for offloaded experts.
struct ExpertRam {
  size_t bytes = 0;
  size_t pass_bytes = 0;  // the most that one layer of a pass needs
  Packing packing = Packing::kTight;
  bool holds_all = false;
};

struct Plan {
  int context = 0;  // Capacity::context is longer, since drafts run ahead of the last token
  Capacity capacity;
  size_t weight_bytes = 0;  // on the device, with Capacity::expert_bytes
  size_t working_bytes = 0;
  ExpertRam expert_ram{};
  size_t kv_ram_bytes = 0;     // for Capacity::far_pages
  size_t first_slot = 0;       // what lies before it in Capacity::expert_bytes serves only prompts
  size_t layer_bytes = 0;      // of the most experts that a pass can choose in one layer
  bool narrows_draft = false;  // see Footprint::narrow_draft

  bool offloads() const { return capacity.expert_bytes > 0; }
  /// For experts on the card, while nothing is borrowed.
  size_t cache_bytes() const { return capacity.expert_bytes + capacity.lent_bytes - first_slot; }
};

/// The shares of a model's routed experts, from 0 to 1.
struct ExpertShares {
  double on_card = 1;
  double in_ram = 0;

  static ExpertShares of(const Footprint& model, const Plan& plan);
};

/// A coding agent's conversation fits this context.
inline constexpr int kUsefulContext = 32 << 10;

/// What a process that drives a card takes of RAM, beside experts and conversations.
inline constexpr size_t kProcessRamBytes = size_t{5} << 29;

/// The pages of a sequence that has read so many tokens. Drafts run ahead of the last.
inline int pages_for(int tokens) { return ceil_div(tokens + kMaxWindow, kPageSize); }

/// Prompt passes end at multiples of this position, so that their size never changes a result.
inline constexpr int kPromptAlignment = 64;

/// Puts all weights on the device if they fit beside a useful context, and otherwise offloads the
/// routed experts. Depends on nothing but its arguments, and rejects, with the numbers, what does
/// not fit.
Plan make_plan(const Footprint& model, const Demand& demand, const Device& device,
               const Room& room);

/// The RAM for the conversation cache, out of what the model leaves free.
size_t cache_ram_bytes(size_t spare_ram_bytes);

}  // namespace lode
