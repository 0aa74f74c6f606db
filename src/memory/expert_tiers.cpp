#include "memory/expert_tiers.hpp"

#include <algorithm>

#include "base/disk.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/stopwatch.hpp"

namespace lode {
namespace {

using Admit = SlotCache::Admit;

/// To be fetched before a pinned expert, an unpinned one needs a key higher by this.
constexpr double kUnpinnedHandicap = 2;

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

bool suits_cpu(const ExpertStacks& stacks) {
  return std::ranges::all_of(
      stacks, [](const MatrixStack& stack) { return type_info(stack.first.type).quantised(); });
}

}  // namespace

ExpertTiers::ExpertTiers(ExpertSource source, const Shape& shape, const Plan& plan,
                         const OffloadOptions& options, Device& device)
    : source_(std::move(source)),
      shape_(shape),
      ranking_file_(options.ranking_file),
      sizes_(sizes_of(source_, device)),
      ranking_(saved_ranking(source_, ranking_file_)),
      card_(filled({by_layer(sizes_, &ExpertSize::on_card), shape.experts.count,
                    plan.capacity.expert_bytes,
                    [this](ExpertId expert) { return ranking_.worth(expert); }})),
      store_(source_, sizes_, plan.expert_ram, device,
             [this](ExpertId expert) { return worth_in_ram(expert); }),
      sharing_(by_layer(sizes_, &ExpertSize::file_bytes), options.pcie_share),
      threads_(options.threads, kSpin),
      kernels_(threads_),
      slot_of_(shape.experts.count) {
  const auto reserve = [](size_t size, auto&... lists) { (lists.reserve(size), ...); };
  reserve(shape.experts.count, on_card_, on_cpu_, from_ram_, misses_, fetches_, tasks_);
  reserve(static_cast<size_t>(plan.capacity.rows) * shape.experts.used, slots_, cpu_choices_,
          uses_);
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

/// What the card gives up cannot be copied back. So RAM lets go of the card's experts first, but
/// starts with those that will stay there longest.
double ExpertTiers::worth_in_ram(ExpertId expert) const {
  const double worth = ranking_.worth(expert);
  return card_.find(expert) == SlotCache::kAbsent ? worth : -1e6 - worth;
}

std::span<const ExpertFetch> ExpertTiers::seed(int layer) {
  layer_ = layer;
  on_cpu_.clear();
  from_ram_.clear();
  fetches_.clear();
  card_.for_each([&](ExpertId expert, size_t slot) {
    if (expert / shape_.experts.count != layer) return;
    from_ram_.push_back(expert);
    fetches_.push_back({{}, slot, index_of(expert)});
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

Placement ExpertTiers::place(int layer, Path path, std::span<const int32_t> choices) {
  layer_ = layer;
  const std::span<const ExpertId> experts = ranking_.count(layer, choices, shape_.experts.used);
  sort_misses(experts, path);
  on_cpu_.clear();
  if (path == Path::kDecode && suits_cpu(source_.layers[layer])) leave_to_cpu(choices);

  const Admit admit = path == Path::kDecode ? Admit::kAll : Admit::kBetter;
  const std::span<const SlotCache::Spot> spots = card_.place(on_card_, admit);
  from_ram_.clear();
  fetches_.clear();
  for (size_t i = 0; i < spots.size(); ++i) {
    slot_of_[index_of(on_card_[i])] = spots[i].offset;
    store_.revalue(on_card_[i]);
    if (!spots[i].is_new) continue;
    from_ram_.push_back(on_card_[i]);
    fetches_.push_back({{}, spots[i].offset, index_of(on_card_[i])});
  }
  const uint64_t read_before = store_.disk_bytes();
  gather(admit);
  if (path == Path::kDecode) tally(experts.size(), store_.disk_bytes() - read_before);

  slots_.resize(choices.size());
  std::ranges::transform(choices, slots_.begin(), [&](int32_t index) { return slot_of_[index]; });
  return {slots_, fetches_};
}

/// Lists the hits in `on_card_`, and after them all misses, the most worth fetching first.
void ExpertTiers::sort_misses(std::span<const ExpertId> experts, Path path) {
  on_card_.assign(experts.begin(), experts.end());
  const auto misses = std::ranges::partition(
      on_card_, [&](ExpertId expert) { return card_.find(expert) != SlotCache::kAbsent; });
  hits_ = on_card_.size() - misses.size();
  std::ranges::sort(misses, std::greater(), [&](ExpertId expert) {
    const bool is_dear = path == Path::kDecode && store_.is_unpinned(expert);
    return ranking_.key(expert) - (is_dear ? kUnpinnedHandicap : 0);
  });
}

/// Moves the CPU's share from the end of `on_card_` to `on_cpu_`.
void ExpertTiers::leave_to_cpu(std::span<const int32_t> choices) {
  misses_.clear();
  for (const ExpertId expert : std::span(on_card_).subspan(hits_)) {
    misses_.push_back(
        {static_cast<int>(std::ranges::count(choices, index_of(expert))), ranking_.uses(expert)});
  }
  const size_t kept = hits_ + sharing_.fetches(layer_, misses_);
  on_cpu_.assign(on_card_.begin() + static_cast<ptrdiff_t>(kept), on_card_.end());
  on_card_.resize(kept);

  cpu_choices_.clear();
  for (const ExpertId expert : on_cpu_) {
    slot_of_[index_of(expert)] = Placement::kHost;
    for (int choice = 0; choice < std::ssize(choices); ++choice) {
      if (choices[choice] == index_of(expert)) cpu_choices_.push_back(choice);
    }
  }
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
    throw;
  }
}

void ExpertTiers::compute(std::span<const CodeGroup> input, float* out) {
  if (on_cpu_.empty()) return;
  const Stopwatch watch;
  const size_t width = shape_.width;
  uses_.clear();
  for (const int choice : cpu_choices_) {
    uses_.push_back({&input[choice / shape_.experts.used * width / kGroup], out + choice * width});
  }
  const std::span<const Miss> computed = std::span(misses_).last(on_cpu_.size());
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
  kernels_.run(tasks_);
  sharing_.observe_cpu(layer_, computed, watch.seconds());
}

void ExpertTiers::observe_link(size_t bytes, double seconds) {
  sharing_.observe_link(bytes, seconds);
}

void ExpertTiers::tally(size_t experts, uint64_t disk_bytes) {
  const size_t size = sizes_[layer_].file_bytes();
  const std::scoped_lock lock(traffic_mutex_);
  if (layer_ == 0) ++traffic_.passes;
  traffic_.hits += experts - from_ram_.size();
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
