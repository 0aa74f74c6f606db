#include "memory/plan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace lode {
namespace {

/// A context that the plan chooses is never shorter than this, unless the model's own is.
constexpr int kShortContext = 4096;

/// A row of logits takes a megabyte, so passes that keep them all are short by default.
constexpr int kLogitPassRows = 256;

/// The most slots that the plan chooses.
constexpr int kManySlots = 8;

constexpr size_t kMostCacheBytes = size_t{8} << 30;

Capacity capacity_for(const Demand& demand, int slots, int context, int prompt_rows) {
  const int decode_rows = slots * kMaxWindow;
  const int rows =
      std::max(std::min(prompt_rows, round_up(context, kPromptAlignment)), decode_rows);
  const int positions = context + kMaxWindow;
  return {.slots = slots,
          .context = positions,
          .pages = slots * ceil_div(positions, kPageSize),
          .rows = rows,
          .logit_rows = demand.all_logits ? rows : decode_rows};
}

int wanted_rows(const Demand& demand, const Device& device) {
  int rows = demand.rows;
  if (rows == 0) {
    rows =
        demand.all_logits ? std::min(device.prompt_rows(), kLogitPassRows) : device.prompt_rows();
  }
  return round_up(rows, kPromptAlignment);
}

}  // namespace

Plan make_plan(const Footprint& model, const Demand& demand, const Device& device,
               size_t free_bytes) {
  if (demand.context > model.trained_context) {
    reject("the model reads at most {} tokens, but a context of {} was asked for: use less",
           model.trained_context, demand.context);
  }
  const size_t spare = free_bytes - std::min(free_bytes, model.weight_bytes);
  int context = demand.context > 0 ? demand.context : model.trained_context;
  int rows = wanted_rows(demand, device);
  int slots = std::max(demand.slots, 1);
  const auto working_bytes = [&] {
    return device.working_bytes(model.shape, capacity_for(demand, slots, context, rows));
  };

  // A context that nobody asked for leaves half of the spare memory to other programs.
  while (demand.context == 0 && context > kShortContext && working_bytes() > spare / 2) {
    context = std::max(context / 2, kShortContext);
  }
  while (demand.rows == 0 && rows > kPromptAlignment && working_bytes() > spare) {
    rows = round_up(rows / 2, kPromptAlignment);
  }
  // Slots that nobody asked for take nothing from a lone request.
  if (demand.slots == 0) {
    slots = kManySlots;
    while (slots > 1 && working_bytes() > spare / 4 * 3) --slots;
  }

  const Plan plan{context, capacity_for(demand, slots, context, rows), model.weight_bytes,
                  working_bytes()};
  if (plan.weight_bytes + plan.working_bytes > free_bytes) {
    reject(
        "the model needs {} ({} of weights, and {} to work on {} x {} tokens), but {} has {} free: "
        "{}",
        format_bytes(plan.weight_bytes + plan.working_bytes), format_bytes(plan.weight_bytes),
        format_bytes(plan.working_bytes), slots, context, device.name(), format_bytes(free_bytes),
        spare == 0 ? "use a smaller quantisation of it, or another --device"
                   : "lower --max-context, --parallel or --prefill");
  }
  return plan;
}

size_t cache_ram_bytes(size_t spare_ram_bytes) {
  return std::min(spare_ram_bytes / 2, kMostCacheBytes);
}

}  // namespace lode
