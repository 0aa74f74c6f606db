#include "memory/plan.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <ranges>

#include "base/error.hpp"
#include "base/log.hpp"
#include "gpu/device.hpp"
#include "gpu/kv_pages.hpp"

namespace lode {
namespace {

/// A context that the plan chooses is never shorter than this, unless the model's own is.
constexpr int kShortContext = 4096;

/// A row of logits takes a megabyte, so passes that keep them all are short by default.
constexpr int kLogitPassRows = 256;

/// A longer pass is no faster, and a card cannot launch 65,536 rows of blocks.
constexpr int kMostPassRows = 32 << 10;

/// For the rows of a pass on a card, if they cannot borrow from a cache of experts. It keeps what
/// the card holds beside weights and KV under 1.5 GiB.
constexpr size_t kMostRowsBytes = size_t{640} << 20;

/// The most slots that the plan chooses.
constexpr int kManySlots = 8;

/// A pass over a prompt fetches nearly all experts, so one shorter than this is given up last.
constexpr int kShortPass = 512;

/// A longer sweep would save little, since the link is then idle for most of it.
constexpr int kMostSweepRows = 32 << 10;
/// Room for a sweep of this many rows is worth more than longer passes, or a second layer in
/// transit.
constexpr int kGoodSweepRows = 8 << 10;

/// Beside a cache of experts, a longer context and more slots take at most these fractions.
constexpr size_t kContextShare = 6;
constexpr size_t kSlotShare = 32;

/// Beyond this fraction, KV in VRAM costs more in missed experts than it saves in traffic.
constexpr size_t kNearKvShare = 4;

/// What a desktop may come to need of the card, and other programs of the RAM, beyond their use
/// now.
constexpr size_t kDesktopBytes = size_t{512} << 20;
constexpr size_t kOthersRamBytes = size_t{2} << 30;

/// A driver's context takes no more. What else is in use belongs to other programs.
constexpr size_t kMostDriverBytes = size_t{640} << 20;

constexpr size_t kMostCacheBytes = size_t{8} << 30;

/// `demand` leaves only the pages open, and how many of them are far.
Capacity capacity_for(const Demand& demand) {
  const int decode_rows = demand.slots * kMaxWindow;
  const int rows =
      std::max(std::min(demand.rows, round_up(demand.context, kPromptAlignment)), decode_rows);
  const int pages = demand.pages > 0 ? demand.pages : demand.slots * pages_for(demand.context);
  const int near_tokens = demand.offload.kv_resident.value_or(0);
  return {.slots = demand.slots,
          .context = demand.context + kMaxWindow,
          .pages = pages,
          .rows = rows,
          .logit_rows = demand.all_logits ? rows : decode_rows,
          .kv = demand.kv,
          .far_pages = near_tokens > 0 ? std::max(pages - pages_for(near_tokens), 0) : 0};
}

size_t less(size_t bytes, size_t taken) { return bytes - std::min(bytes, taken); }

/// Of all routed experts, where one takes `bytes(size)`.
template <class Bytes>
size_t total(const Footprint& model, Bytes bytes) {
  size_t sum = 0;
  for (const ExpertSize& size : model.experts) sum += std::invoke(bytes, size);
  return sum * model.shape.experts.count;
}

auto ram_size(Packing packing) {
  return [packing](const ExpertSize& size) { return size.in_ram(packing); };
}

/// One attempt: with all experts on the device, or with a cache of them.
class Planner {
 public:
  Planner(const Footprint& model, const Demand& demand, const Device& device, const Room& room,
          bool offloads)
      : model_(model),
        asked_(demand),
        device_(device),
        room_(room),
        offloads_(offloads),
        fixed_bytes_(model.weight_bytes - (offloads ? total(model, &ExpertSize::on_card) : 0)),
        chosen_(demand) {
    if (demand.context == 0) chosen_.context = model.trained_context;
    if (demand.rows == 0) {
      chosen_.rows = std::min(device.prompt_rows(), demand.all_logits ? kLogitPassRows : INT_MAX);
    }
    chosen_.rows = round_up(std::min(chosen_.rows, kMostPassRows), kPromptAlignment);
    chosen_.slots = std::max(demand.slots, 1);
    chosen_.offload.kv_resident.reset();
  }

  /// With the context that was asked for, or else a useful one.
  bool fits_well() {
    if (asked_.context == 0) chosen_.context = std::min(chosen_.context, kUsefulContext);
    return fits();
  }

  Plan resident(int least_context = kShortContext) {
    if (device_.offloads())
      shorten_passes(kShortPass, [&] { return rows_bytes() <= kMostRowsBytes; });
    // A context that nobody asked for leaves half of the spare memory to other programs.
    shorten_context(least_context, [&] { return working_bytes() <= spare() / 2; });
    shorten_passes(kPromptAlignment, [&] { return fits(); });
    if (asked_.slots == 0) {
      // Slots that nobody asked for take nothing from a lone request, and leave a quarter.
      const auto modest = [&] { return working_bytes() <= spare() / 4 * 3; };
      add_slots(modest);
      add_pages(modest);
    }
    check_fit();
    return {chosen_.context, capacity_for(chosen_), fixed_bytes_, working_bytes()};
  }

  /// Every byte that nobody asked for is worth more as room for experts.
  Plan offloaded() {
    shorten_context(kUsefulContext, [&] { return context_bytes() <= spare() / kContextShare; });
    chosen_.offload.kv_resident = asked_.offload.kv_resident.value_or(near_tokens());
    shorten_passes(kShortPass, [&] { return sweep_rows(1) >= good_sweep_rows(); });
    shorten_context(kShortContext, [&] { return fits(); });
    shorten_near_kv();
    shorten_passes(kPromptAlignment, [&] { return fits(); });
    if (asked_.slots == 0) {
      const size_t lone = working_bytes();
      add_slots([&] { return working_bytes() - lone <= spare() / kSlotShare && fits(); });
    }
    check_fit();

    // Where there is room for more than the cache that is wanted, prompts need not borrow from it.
    const size_t cache = std::max(wanted_cache() / kSlotAlignment * kSlotAlignment, layer_bytes());
    Capacity capacity = capacity_for(chosen_);
    capacity.sweep_rows = sweep_rows(sweep_rows(2) >= good_sweep_rows() ? 2 : 1);
    const size_t transit = capacity.sweep_rows > 0 ? 2 * layer_bytes() : 0;
    capacity.expert_bytes =
        std::min(slot_bytes(), cache + transit + device_.prompt_bytes(model_.shape, capacity));
    if (!asked_.offload.cache_experts)
      capacity.lent_bytes = device_.lendable_bytes(model_.shape, capacity);
    return {.context = chosen_.context,
            .capacity = capacity,
            .weight_bytes = fixed_bytes_ + capacity.expert_bytes,
            .working_bytes = working_bytes(),
            .expert_ram = expert_ram(),
            .kv_ram_bytes = kv_ram_bytes(),
            .first_slot = less(capacity.expert_bytes, cache),
            .layer_bytes = layer_bytes()};
  }

 private:
  /// Of the device.
  size_t allowed_bytes() const {
    if (!device_.offloads()) return room_.device_bytes;
    const OffloadOptions& options = asked_.offload;
    const size_t reserve =
        options.vram_reserve.value_or(offloads_ && !options.vram_limit ? kDesktopBytes : 0);
    return std::min(less(room_.device_bytes, reserve),
                    less(options.vram_limit.value_or(SIZE_MAX), room_.driver_bytes));
  }

  size_t spare() const { return less(allowed_bytes(), fixed_bytes_); }
  bool fits() const { return fixed_bytes_ + least_cache() + working_bytes() <= allowed_bytes(); }

  /// Without the experts' slots.
  size_t working_bytes(const Demand& demand) const {
    Capacity capacity = capacity_for(demand);
    capacity.expert_bytes = least_cache();
    return device_.working_bytes(model_.shape, capacity) - capacity.expert_bytes;
  }
  size_t working_bytes() const { return working_bytes(chosen_); }

  /// What the context takes beyond a short one.
  size_t context_bytes() const {
    Demand brief = chosen_;
    brief.context = std::min(brief.context, kShortContext);
    return working_bytes() - working_bytes(brief);
  }

  /// What passes take beyond the shortest.
  size_t rows_bytes() const {
    Demand brief = chosen_;
    brief.rows = kPromptAlignment;
    return working_bytes() - working_bytes(brief);
  }

  /// Without an indexer every token reads all the KV, which must then be in VRAM.
  int near_tokens() const {
    if (model_.shape.indexer.heads == 0) return 0;
    const gpu::KvPages pages(model_.shape, {.pages = 1, .kv = asked_.kv});
    const size_t token_bytes = pages.card_bytes(1) / kPageSize;
    return static_cast<int>(
        std::clamp<size_t>(spare() / kNearKvShare / token_bytes, kUsefulContext, INT_MAX / 2));
  }

  void shorten_near_kv() {
    int& tokens = *chosen_.offload.kv_resident;
    while (!asked_.offload.kv_resident && tokens > kShortContext && !fits()) tokens /= 2;
  }

  size_t kv_ram_bytes() const {
    return gpu::KvPages(model_.shape, capacity_for(chosen_)).ram_bytes();
  }

  template <class Enough>
  void shorten_context(int least, Enough enough) {
    while (asked_.context == 0 && chosen_.context > least && !enough()) {
      chosen_.context = std::max(chosen_.context / 2, least);
    }
  }

  template <class Enough>
  void shorten_passes(int least, Enough enough) {
    while (asked_.rows == 0 && chosen_.rows > least && !enough()) {
      chosen_.rows = round_up(chosen_.rows / 2, kPromptAlignment);
    }
  }

  /// They share the pages of one context.
  template <class Modest>
  void add_slots(Modest modest) {
    chosen_.pages = pages_for(chosen_.context);
    chosen_.slots = kManySlots;
    while (chosen_.slots > 1 && !modest()) --chosen_.slots;
  }

  template <class Modest>
  void add_pages(Modest modest) {
    const int most = chosen_.slots * pages_for(chosen_.context);
    for (int step = static_cast<int>(std::bit_floor(static_cast<unsigned>(most))); step > 0;
         step /= 2) {
      chosen_.pages += step;
      if (chosen_.pages > most || !modest()) chosen_.pages -= step;
    }
  }

  /// The most that one layer of a pass can choose, where an expert takes `bytes(size)`.
  template <class Bytes>
  size_t pass_bytes(Bytes bytes) const {
    const ExpertShape& shape = model_.shape.experts;
    size_t most = 0;
    for (const ExpertSize& size : model_.experts) {
      const bool only_decodes =
          model_.has_draft_layer && !asked_.prompt_drafts && &size == &model_.experts.back();
      const int count =
          std::min(shape.count, only_decodes ? chosen_.slots * kMaxWindow * shape.used : INT_MAX);
      most = std::max(most, count * std::invoke(bytes, size));
    }
    return most;
  }

  size_t layer_bytes() const { return pass_bytes(&ExpertSize::on_card); }

  size_t least_cache() const {
    if (!offloads_) return 0;
    return layer_bytes() + device_.prompt_bytes(model_.shape, capacity_for(chosen_));
  }

  /// All that is left for experts, and for what prompts borrow.
  size_t slot_bytes() const {
    return less(spare(), working_bytes()) / kSlotAlignment * kSlotAlignment;
  }

  int most_sweep_rows() const {
    return std::min(kMostSweepRows, round_up(chosen_.context, kPromptAlignment));
  }
  int good_sweep_rows() const { return std::min(kGoodSweepRows, most_sweep_rows()); }

  /// The most that fit beside the experts of so many layers, or 0 if not even a pass's do.
  int sweep_rows(int layers) const {
    Capacity capacity = capacity_for(chosen_);
    const size_t room = less(slot_bytes(), layers * layer_bytes());
    const auto choices = std::views::iota(1, most_sweep_rows() / kPromptAlignment + 1);
    const auto too_many = std::ranges::partition_point(choices, [&](int blocks) {
      capacity.sweep_rows = blocks * kPromptAlignment;
      return device_.prompt_bytes(model_.shape, capacity) <= room;
    });
    const int rows = static_cast<int>(too_many - choices.begin()) * kPromptAlignment;
    return rows >= capacity.rows ? rows : 0;
  }

  size_t wanted_cache() const {
    const size_t all = total(model_, &ExpertSize::on_card);
    const size_t count = model_.experts.size() * model_.shape.experts.count;
    const std::optional<int> wanted = asked_.offload.cache_experts;
    return wanted ? all * std::min<size_t>(*wanted, count) / count : all;
  }

  ExpertRam expert_ram() const {
    const OffloadOptions& options = asked_.offload;
    const size_t all = total(model_, ram_size(Packing::kTight));
    if (kv_ram_bytes() > less(room_.ram_bytes, kProcessRamBytes)) {
      reject(
          "the KV cache needs {} of RAM beside the card's, but {} is free: lower --max-context or "
          "--parallel, or use a smaller --kv",
          format_bytes(kv_ram_bytes()), format_bytes(less(room_.ram_bytes, kProcessRamBytes)));
    }
    const size_t others = asked_.other_ram_bytes + kv_ram_bytes();
    const size_t usable = less(room_.ram_bytes, kProcessRamBytes + others);
    const size_t wanted = std::min(
        usable, options.ram_bytes.value_or(options.mmap ? 0 : less(usable, kOthersRamBytes)));

    ExpertRam ram;
    ram.packing = wanted >= all || options.mmap ? Packing::kTight : Packing::kBlocks;
    ram.pass_bytes = pass_bytes(ram_size(ram.packing));
    ram.bytes = std::max(std::min(wanted / kBlockBytes * kBlockBytes, all), ram.pass_bytes);
    ram.holds_all = wanted >= all;
    if (ram.bytes + others > room_.ram_bytes) {
      reject("a layer's experts need {} of RAM, but {} is free: {}", format_bytes(ram.pass_bytes),
             format_bytes(less(room_.ram_bytes, others)),
             asked_.other_ram_bytes > 0 ? "lower --conversation-cache-mib"
                                        : "close other programs, or use a smaller model");
    }
    return ram;
  }

  void check_fit() const {
    if (fits()) return;
    const size_t weights = fixed_bytes_ + least_cache();
    reject(
        "the model needs {} ({} of weights{}, and {} to work on {} x {} tokens), but {} has {} "
        "free{}: {}",
        format_bytes(weights + working_bytes()), format_bytes(weights),
        offloads_ ? " with the fewest experts" : "", format_bytes(working_bytes()), chosen_.slots,
        chosen_.context, device_.name(), format_bytes(allowed_bytes()),
        allowed_bytes() < room_.device_bytes ? " after --vram-limit-mib and --vram-reserve-mib"
                                             : "",
        weights >= allowed_bytes() ? "use a smaller quantisation of it, or another --device"
                                   : "lower --max-context, --parallel or --prefill");
  }

  const Footprint& model_;
  const Demand& asked_;
  const Device& device_;
  const Room& room_;
  bool offloads_;
  size_t fixed_bytes_;  // the weights that are always on the device
  Demand chosen_;
};

}  // namespace

Room Room::of(const Device& device) {
  const auto* card = dynamic_cast<const gpu::Gpu*>(&device);
  return {device.free_bytes(), card != nullptr ? std::min(card->used_bytes(), kMostDriverBytes) : 0,
          free_ram_bytes()};
}

Footprint Footprint::narrowed() const {
  Footprint model = *this;
  if (!narrow_draft) return model;
  model.weight_bytes -= (experts.back().on_card - narrow_draft->on_card) * shape.experts.count;
  model.experts.back() = *narrow_draft;
  return model;
}

ExpertShares ExpertShares::of(const Footprint& model, const Plan& plan) {
  if (!plan.offloads()) return {};
  const Footprint planned = plan.narrows_draft ? model.narrowed() : model;
  const auto share = [&](size_t bytes, auto size) {
    return std::min(static_cast<double>(bytes) / static_cast<double>(total(planned, size)), 1.0);
  };
  return {share(plan.cache_bytes(), &ExpertSize::on_card),
          share(plan.expert_ram.bytes, ram_size(plan.expert_ram.packing))};
}

Plan make_plan(const Footprint& model, const Demand& demand, const Device& device,
               const Room& room) {
  if (demand.context > model.trained_context) {
    reject("the model reads at most {} tokens, but a context of {} was asked for: use less",
           model.trained_context, demand.context);
  }
  const int head = model.shape.attention.head_size;
  if (demand.kv.has_codes() && (head < 64 || !std::has_single_bit(static_cast<unsigned>(head)))) {
    reject(
        "a quantised KV cache needs heads of a power of two from 64 values, but the model's have "
        "{}: use --kv fp16",
        head);
  }
  const auto planner = [&](bool offloads) {
    return Planner(model, demand, device, room, offloads);
  };
  const bool is_forced = demand.offload.cache_experts.has_value();
  if (model.experts.empty() || !device.offloads()) return planner(false).resident();
  if (!is_forced && planner(false).fits_well()) return planner(false).resident(kUsefulContext);
  if (!model.has_i8_experts) {
    const bool narrows = model.narrow_draft && !demand.prompt_drafts;
    Plan plan = Planner(narrows ? model.narrowed() : model, demand, device, room, true).offloaded();
    plan.narrows_draft = narrows;
    return plan;
  }
  if (!is_forced && model.weight_bytes < room.device_bytes) return planner(false).resident();
  reject(
      "experts of type I8 cannot be offloaded, so all {} of weights must be on the {}: use another "
      "quantisation{}",
      format_bytes(model.weight_bytes), device.name(),
      is_forced ? ", or leave out --expert-cache" : ", or --device cpu");
}

size_t cache_ram_bytes(size_t spare_ram_bytes) {
  return std::min(spare_ram_bytes / 2, kMostCacheBytes);
}

}  // namespace lode
