#include "memory/expert_tiers.hpp"

#include <algorithm>
#include <ranges>

#include "base/disk.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/stopwatch.hpp"

namespace lode {
namespace {

using Admit = SlotCache::Admit;

/// To be fetched before a pinned expert, an unpinned one needs a key higher by this.
constexpr double kUnpinnedHandicap = 2;

/// More than any two worths differ that were earned within a day.
constexpr double kSparing = 1e5;

/// Few layers of a round, and of a short prompt, fetch more.
constexpr int kRoundFetches = 12;
constexpr int kPromptFetches = 96;

/// Many layers may pass without a miss for the CPU, and waking a thread takes longer than an
/// expert.
constexpr ThreadPool::Spin kSpin{20'000};

std::vector<ExpertSize> sizes_of(const ExpertSource& source, const Device& device) {
  std::vector<ExpertSize> sizes;
  sizes.reserve(source.layers.size());
  for (const ExpertStacks& stacks : source.layers) sizes.push_back(ExpertSize::of(stacks, device));
  return sizes;
}

template <class Bytes>
std::vector<size_t> by_layer(std::span<const ExpertSize> sizes, Bytes bytes) {
  std::vector<size_t> result(sizes.size());
  std::ranges::transform(sizes, result.begin(), std::mem_fn(bytes));
  return result;
}

ExpertRanking saved_ranking(const ExpertSource& source, const std::filesystem::path& file) {
  ExpertRanking ranking(static_cast<int>(source.layers.size()), source.experts());
  try {
    if (is_there(file)) ranking.load(file);
  } catch (const Error& error) {
    log_warning("starting without the saved ranking of experts: {}", error.what());
  }
  return ranking;
}

SlotCache filled(SlotCache cache) {
  cache.fill();
  return cache;
}

}  // namespace

ExpertTiers::ExpertTiers(ExpertSource source, const Shape& shape, const Plan& plan,
                         const OffloadOptions& options, Device& device)
    : source_(plan.narrows_draft ? source.narrowed() : std::move(source)),
      shape_(shape),
      ranking_file_(options.ranking_file),
      sizes_(sizes_of(source_, device)),
      ranking_(saved_ranking(source_, ranking_file_)),
      first_spared_(static_cast<int>(sizes_.size())),
      end_(plan.first_slot + plan.cache_bytes()),
      layer_bytes_(plan.layer_bytes),
      card_(filled({by_layer(sizes_, &ExpertSize::on_card), shape.experts.count, end_,
                    [this](ExpertId expert) { return worth_on_card(expert); }, plan.first_slot})),
      store_(source_, sizes_, plan.expert_ram, device,
             [this](ExpertId expert) { return worth_in_ram(expert); }),
      sharing_(by_layer(sizes_, &ExpertSize::file_bytes), options.pcie_share),
      threads_(options.threads, kSpin, ThreadPool::Seating::kApart),
      kernels_(threads_),
      counts_(shape.experts.count) {
  const auto reserve = [](size_t size, auto&... lists) { (lists.reserve(size), ...); };
  reserve(shape.experts.count, on_card_, on_cpu_, from_ram_, misses_, held_, fetches_, moves_,
          tasks_);
  reserve(static_cast<size_t>(plan.capacity.rows) * shape.experts.used, uses_);
  for (const StoredFrame& frame : source_.frames)
    scales_.push_back({StoredFrame::read(frame.gate_scales), StoredFrame::read(frame.up_scales)});
}

ExpertTiers::~ExpertTiers() {
  if (ranking_file_.empty() || ranking_.now() == 0) return;
  try {
    make_folder(ranking_file_.parent_path());
    ranking_.save(ranking_file_);
  } catch (const Error& error) {
    log_warning("the ranking of experts was not saved: {}", error.what());
  }
}

double ExpertTiers::worth_on_card(ExpertId expert) const {
  return ranking_.worth(expert) + (expert >= first_spared_ * shape_.experts.count ? kSparing : 0);
}

/// What the card gives up cannot be copied back. So RAM lets go of the card's experts first, but
/// starts with those that will stay there longest.
double ExpertTiers::worth_in_ram(ExpertId expert) const {
  return card_.find(expert) == SlotCache::kAbsent ? worth_on_card(expert)
                                                  : -1e6 - ranking_.worth(expert);
}

/// A prompt's layer chooses so many experts that it would push out those which later layers are
/// about to choose, and the pass would find none of them. So it leaves those layers alone.
void ExpertTiers::spare_layers(int first) {
  const int count = shape_.experts.count;
  for (ExpertId expert = std::exchange(first_spared_, first) * count; expert < first * count;
       ++expert) {
    card_.revalue(expert);
    store_.revalue(expert);
  }
}

void ExpertTiers::spare_for(int layer, Path path) {
  spare_layers(path == Path::kPrompt ? layer + 1 : static_cast<int>(sizes_.size()));
}

void ExpertTiers::confine(size_t first, size_t end) {
  const bool keeps_transit = first == first_ && first + transit_.bytes() <= end;
  first_ = first;
  end_ = end;
  set_transit(keeps_transit ? transit_ : Transit());
}

void ExpertTiers::set_transit(Transit transit) {
  transit_ = std::move(transit);
  card_.confine(first_ + transit_.bytes(), end_);
}

void ExpertTiers::forget() {
  set_transit({});
  card_.clear();
}

void ExpertTiers::turn_to(int layer) {
  layer_ = layer;
  on_cpu_.clear();
  from_ram_.clear();
  held_.clear();
  fetches_.clear();
  moves_.clear();
}

void ExpertTiers::add_fetch(ExpertId expert, size_t slot) {
  from_ram_.push_back(expert);
  fetches_.push_back({{}, slot, index_of(expert)});
}

std::span<const ExpertFetch> ExpertTiers::seed(int layer) {
  turn_to(layer);
  card_.for_each([&](ExpertId expert, size_t slot) {
    if (expert / shape_.experts.count == layer) add_fetch(expert, slot);
  });
  // The plan may have left RAM too little for the whole draft layer. The best lie last.
  const auto excess = static_cast<ptrdiff_t>(fetches_.size()) - store_.most_at_once(layer);
  if (excess > 0) {
    for (const ExpertId expert : std::span(from_ram_).first(excess)) card_.drop(expert);
    from_ram_.erase(from_ram_.begin(), from_ram_.begin() + excess);
    fetches_.erase(fetches_.begin(), fetches_.begin() + excess);
  }
  gather(Admit::kBetter);
  return fetches_;
}

void ExpertTiers::expect(int layer, Path path) {
  spare_for(layer, path);
  ranking_.warm(layer);
  store_.prepare(layer);
  card_.prepare(layer, path == Path::kDecode ? kRoundFetches : kPromptFetches);
}

Placement ExpertTiers::place(int layer, Path path, std::span<const int32_t> choices,
                             const SweepStep& step) {
  turn_to(layer);
  path_ = path;
  step_ = step;
  choices_ = choices;
  spare_for(layer, path);
  const uint64_t read_before = store_.disk_bytes();
  step ? place_in_sweep() : place_in_cache();
  tally(store_.disk_bytes() - read_before);
  return {held_, fetches_, !on_cpu_.empty(), moves_};
}

void ExpertTiers::place_in_cache() {
  sort_misses(ranking_.count(layer_, choices_, shape_.experts.used));
  if (is_helped(path_, rows()) && suits_cpu()) leave_to_cpu();
  if (on_card_.size() * sizes_[layer_].on_card > card_.room()) set_transit({});

  const Admit admit = path_ == Path::kDecode ? Admit::kAll : Admit::kBetter;
  for (const auto& [expert, spot] : std::views::zip(on_card_, card_.place(on_card_, admit))) {
    store_.revalue(expert);
    spot.is_new ? add_fetch(expert, spot.offset) : held_.push_back({spot.offset, index_of(expert)});
  }
  gather(admit);
}

void ExpertTiers::place_in_sweep() {
  if (!transit_.is_open()) set_transit({first_, end_, layer_bytes_, shape_.experts.count});
  // Only the last rows say much about the text that follows.
  const bool ends_layer = step_.first_row + rows() == step_.rows;
  const std::span<const ExpertId> experts =
      ends_layer ? ranking_.count(layer_, choices_, shape_.experts.used)
                 : ranking_.list(layer_, choices_);
  for (const ExpertId expert : experts) {
    SlotCache::Spot spot{card_.find(expert)};
    if (spot.offset == SlotCache::kAbsent)
      spot = transit_.place(layer_, index_of(expert), sizes_[layer_].on_card);
    spot.is_new ? add_fetch(expert, spot.offset) : held_.push_back({spot.offset, index_of(expert)});
  }
  gather(Admit::kBetter);
  if (!ends_layer) return;
  sort_misses(experts);
  keep_the_best();
}

/// Moves misses from the transit into the cache.
void ExpertTiers::keep_the_best() {
  for (const auto& [expert, spot] : std::views::zip(on_card_, card_.offer(on_card_))) {
    store_.revalue(expert);
    if (!spot.is_new || spot.offset == SlotCache::kAbsent) continue;
    const size_t size = sizes_[layer_].on_card;
    moves_.push_back({transit_.place(layer_, index_of(expert), size).offset, spot.offset});
  }
}

std::span<const ExpertFetch> ExpertTiers::fetch_ahead() {
  if (step_.is_last_layer || !transit_.looks_ahead()) return {};
  turn_to(layer_ + 1);
  spare_layers(layer_ + 1);
  const int64_t count = shape_.experts.count;
  for (int index = 0; index < count * (step_.first_row + rows()) / step_.rows; ++index) {
    const ExpertId expert = layer_ * shape_.experts.count + index;
    if (card_.find(expert) != SlotCache::kAbsent) continue;
    const SlotCache::Spot spot = transit_.place(layer_, index, sizes_[layer_].on_card);
    if (spot.is_new) add_fetch(expert, spot.offset);
  }
  gather(Admit::kBetter);
  tally(0);
  return fetches_;
}

/// Lists the hits in `on_card_`, and after them all misses, the most worth fetching first.
void ExpertTiers::sort_misses(std::span<const ExpertId> experts) {
  on_card_.assign(experts.begin(), experts.end());
  const auto misses = std::ranges::partition(
      on_card_, [&](ExpertId expert) { return card_.find(expert) != SlotCache::kAbsent; });
  hits_ = on_card_.size() - misses.size();
  std::ranges::sort(misses, std::greater(), [&](ExpertId expert) {
    const bool is_dear = path_ == Path::kDecode && store_.is_unpinned(expert);
    return ranking_.key(expert) - (is_dear ? kUnpinnedHandicap : 0);
  });
}

/// On the prompt path the card applies an ExpertFrame only to its own experts.
bool ExpertTiers::suits_cpu() const {
  const auto is_quantised = [](const MatrixStack& stack) {
    return type_info(stack.first.type).quantised();
  };
  return std::ranges::all_of(source_.layers[layer_], is_quantised) &&
         (path_ == Path::kDecode || source_.frames.empty() || source_.frames[layer_].is_empty());
}

/// Moves the CPU's share from the end of `on_card_` to `on_cpu_`.
void ExpertTiers::leave_to_cpu() {
  std::ranges::fill(counts_, 0);
  for (const int32_t index : choices_) ++counts_[index];
  misses_.clear();
  for (const ExpertId expert : std::span(on_card_).subspan(hits_))
    misses_.push_back({counts_[index_of(expert)], ranking_.uses(expert)});
  const size_t kept = hits_ + sharing_.fetches(layer_, misses_, path_);
  on_cpu_.assign(on_card_.begin() + static_cast<ptrdiff_t>(kept), on_card_.end());
  on_card_.resize(kept);
}

/// Finds in RAM the fetches, which `from_ram_` names, and the CPU's experts.
void ExpertTiers::gather(Admit admit) {
  from_ram_.append_range(on_cpu_);
  try {
    const auto matrices = store_.bring(from_ram_, fetches_.size(), admit, threads_);
    for (size_t i = 0; i < fetches_.size(); ++i) fetches_[i].from = matrices[i];
    cpu_matrices_ = matrices.subspan(fetches_.size());
  } catch (...) {
    for (const ExpertId expert : from_ram_) card_.drop(expert);
    set_transit({});
    throw;
  }
}

/// Fills `uses_` in the order of `on_cpu_`.
void ExpertTiers::list_uses(std::span<const Miss> computed, std::span<const CodeGroup> input,
                            float* out) {
  constexpr int kOnCard = -1;
  std::vector<int>& next = counts_;  // each expert's place in `uses_`
  std::ranges::fill(next, kOnCard);
  int total = 0;
  for (const auto& [expert, miss] : std::views::zip(on_cpu_, computed))
    next[index_of(expert)] = std::exchange(total, total + miss.rows);
  uses_.resize(total);

  const size_t width = shape_.width;
  for (size_t choice = 0; choice < choices_.size(); ++choice) {
    int& place = next[choices_[choice]];
    if (place == kOnCard) continue;
    uses_[place++] = {&input[choice / shape_.experts.used * width / kGroup], out + choice * width};
  }
}

void ExpertTiers::compute(std::span<const CodeGroup> input, float* out) {
  if (on_cpu_.empty()) return;
  const Stopwatch watch;
  const std::span<const Miss> computed = std::span(misses_).last(on_cpu_.size());
  list_uses(computed, input, out);
  std::span<const cpu::ExpertUse> rest = uses_;
  tasks_.clear();
  for (size_t i = 0; i < computed.size(); ++i) {
    cpu::ExpertTask& task = tasks_.emplace_back();
    for (size_t j = 0; j < task.matrices.size(); ++j) {
      task.matrices[j] = source_.layers[layer_][j].first;
      task.matrices[j].data = cpu_matrices_[i][j];
    }
    if (!source_.frames.empty()) {
      const int expert = index_of(on_cpu_[i]);
      task.scales = {scale_of(scales_[layer_][0], expert), scale_of(scales_[layer_][1], expert)};
      task.hidden_signs = source_.frames[layer_].hidden_signs;
    }
    task.uses = rest.first(computed[i].rows);
    rest = rest.subspan(computed[i].rows);
  }
  kernels_.run(tasks_, path_);
  sharing_.observe_cpu(layer_, computed, watch.seconds());
}

void ExpertTiers::observe_link(size_t bytes, double seconds) {
  sharing_.observe_link(bytes, seconds);
}

void ExpertTiers::tally(uint64_t disk_bytes) {
  const size_t size = sizes_[layer_].file_bytes();
  const std::scoped_lock lock(traffic_mutex_);
  if (path_ == Path::kPrompt) {
    traffic_.prompt_link_bytes += fetches_.size() * size;
    traffic_.prompt_cpu_bytes += on_cpu_.size() * size;
    return;
  }
  if (layer_ == 0) ++traffic_.passes;
  traffic_.hits += held_.size();
  traffic_.misses += from_ram_.size();
  traffic_.link_bytes += fetches_.size() * size;
  traffic_.cpu_bytes += on_cpu_.size() * size;
  traffic_.disk_bytes += disk_bytes;
}

ExpertTraffic ExpertTiers::traffic() const {
  const std::scoped_lock lock(traffic_mutex_);
  return traffic_;
}

ExpertMap ExpertTiers::map() const {
  return ExpertMap::of(source_.layers, [this](ExpertId expert) {
    if (card_.holds(expert)) return Tier::kVram;
    if (store_.holds(expert)) return Tier::kRam;
    return store_.reads_directly(expert) ? Tier::kDisk : tier_in_file(source_.layers, expert);
  });
}

}  // namespace lode
