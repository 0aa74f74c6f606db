#include "memory/plan.hpp"

#include <algorithm>
#include <bit>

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

/// `demand` leaves only the pages open.
Capacity capacity_for(const Demand& demand) {
  const int decode_rows = demand.slots * kMaxWindow;
  const int rows =
      std::max(std::min(demand.rows, round_up(demand.context, kPromptAlignment)), decode_rows);
  return {.slots = demand.slots,
          .context = demand.context + kMaxWindow,
          .pages = demand.pages > 0 ? demand.pages : demand.slots * pages_for(demand.context),
          .rows = rows,
          .logit_rows = demand.all_logits ? rows : decode_rows};
}

/// Gives a lone request's plan more slots, and then more pages for them to share, while it fits.
template <class Fits>
void add_slots(Demand& chosen, Fits fits) {
  const int one_context = pages_for(chosen.context);
  chosen.pages = one_context;
  chosen.slots = kManySlots;
  while (chosen.slots > 1 && !fits()) --chosen.slots;
  const int most = chosen.slots * one_context;
  for (int step = static_cast<int>(std::bit_floor(static_cast<unsigned>(most))); step > 0;
       step /= 2) {
    chosen.pages += step;
    if (chosen.pages > most || !fits()) chosen.pages -= step;
  }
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
  Demand chosen = demand;
  if (demand.context == 0) chosen.context = model.trained_context;
  chosen.rows = wanted_rows(demand, device);
  chosen.slots = std::max(demand.slots, 1);
  const auto working_bytes = [&] {
    return device.working_bytes(model.shape, capacity_for(chosen));
  };

  // A context that nobody asked for leaves half of the spare memory to other programs.
  while (demand.context == 0 && chosen.context > kShortContext && working_bytes() > spare / 2) {
    chosen.context = std::max(chosen.context / 2, kShortContext);
  }
  while (demand.rows == 0 && chosen.rows > kPromptAlignment && working_bytes() > spare) {
    chosen.rows = round_up(chosen.rows / 2, kPromptAlignment);
  }
  // Slots that nobody asked for take nothing from a lone request, and leave a quarter.
  if (demand.slots == 0) add_slots(chosen, [&] { return working_bytes() <= spare / 4 * 3; });

  const Plan plan{chosen.context, capacity_for(chosen), model.weight_bytes, working_bytes()};
  if (plan.weight_bytes + plan.working_bytes > free_bytes) {
    reject(
        "the model needs {} ({} of weights, and {} to work on {} x {} tokens), but {} has {} free: "
        "{}",
        format_bytes(plan.weight_bytes + plan.working_bytes), format_bytes(plan.weight_bytes),
        format_bytes(plan.working_bytes), chosen.slots, chosen.context, device.name(),
        format_bytes(free_bytes),
        spare == 0 ? "use a smaller quantisation of it, or another --device"
                   : "lower --max-context, --parallel or --prefill");
  }
  return plan;
}

size_t cache_ram_bytes(size_t spare_ram_bytes) {
  return std::min(spare_ram_bytes / 2, kMostCacheBytes);
}

}  // namespace lode
