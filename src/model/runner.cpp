#include "model/runner.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cpu/device.hpp"
#include "memory/expert_tiers.hpp"
#include "model/sweep.hpp"

namespace lode {
namespace {

/// Fewer rows choose so few of the experts that fetching all ahead would lose more than it hides.
constexpr int kLeastSweepRows = 2048;

}  // namespace

Runner::Runner(const Model& model, Device& device, const Demand& demand)
    : model_(model),
      device_(device),
      threads_(demand.offload.threads),
      plan_(model.plan(device, demand)),
      expert_layers_(model.experts().layers),
      backend_(device.open(model.shape(), plan_.capacity)),
      weights_(model.load(*backend_, plan_)),
      pages_(plan_.capacity.pages),
      sequences_(plan_.capacity.slots),
      image_rows_(plan_.capacity.slots) {
  if (const Tensor* table = model.ngram_table()) ngram_table_.emplace(*table, /*threads=*/0);
  if (!plan_.offloads()) return;
  experts_ =
      std::make_unique<ExpertTiers>(model.experts(), model.shape(), plan_, demand.offload, device);
  backend_->offload(*experts_);
}

Runner::~Runner() = default;

ExpertTraffic Runner::expert_traffic() const {
  return experts_ ? experts_->traffic() : ExpertTraffic{};
}

ExpertMap Runner::expert_map() const {
  if (experts_) return experts_->map();
  return ExpertMap::of(expert_layers_, [this](ExpertId expert) {
    return device_.offloads() ? Tier::kVram : tier_in_file(expert_layers_, expert);
  });
}

Sequence& Runner::restart(int slot, std::span<const Token> tokens,
                          std::span<const PlacedImage> images) {
  Sequence& sequence = sequences_[slot];
  sequence.tokens.assign(tokens.begin(), tokens.end());
  sequence.images.assign(images.begin(), images.end());
  sequence.position = 0;
  trim(slot);
  return sequence;
}

void Runner::cover(int slot, int positions) {
  pages_.cover(sequences_[slot].pages, positions);
  backend_->use_pages(pages_.end());
}

void Runner::trim(int slot) {
  pages_.release(sequences_[slot].pages, sequences_[slot].position);
  backend_->use_pages(pages_.end());
}

int Runner::prompt_rows(const Sequence& sequence) const {
  if (sequence.unread() <= plan_.capacity.rows) return sequence.unread();
  const int end = (sequence.position + plan_.capacity.rows) / kPromptAlignment * kPromptAlignment;
  return end - sequence.position;
}

int Runner::span_rows(const Sequence& sequence) const {
  if (plan_.capacity.sweep_rows == 0) return prompt_rows(sequence);
  return first_even_part(sequence.position, sequence.unread(), plan_.capacity.sweep_rows);
}

bool Runner::sweeps(int rows) const {
  return plan_.capacity.sweep_rows > 0 && (rows >= kLeastSweepRows || rows > plan_.capacity.rows);
}

bool Runner::encode_step(const Rows& rows) {
  const Sequence& sequence = sequences_[rows.slot];
  for (const PlacedImage& placed : sequence.images) {
    const bool read =
        placed.start < sequence.position + rows.count && sequence.position < placed.end();
    if (!read || !placed.image->vectors.empty()) continue;
    if (!tower_) tower_ = device_.open_tower();
    if (!tower_) tower_ = cpu::open_cpu(threads_)->open_tower();
    if (placed.image->steps == 0) {
      log_info("Encoding an image of {} tokens", placed.image->positions());
    }
    model_.tower()->advance(*placed.image, *tower_);
    return true;
  }
  return false;
}

void Runner::run(Path path, std::span<const Rows> rows, const Program& program,
                 std::vector<Steering> steering) {
  batch_.path = path;
  batch_.spans.clear();
  batch_.tokens.clear();
  batch_.steering = std::move(steering);
  batch_.sweep = rows.front().sweep;
  batch_.ngram_rows = {};
  for (const Rows& part : rows) add_span(part);
  if (ngram_table_ && (!batch_.sweep || weights_.blocks[batch_.sweep.layer].ngram))
    gather_ngram_rows(*ngram_table_);
  backend_->run(batch_, program);
}

void Runner::add_span(const Rows& rows) {
  Sequence& sequence = sequences_[rows.slot];
  const std::span<const Token> tokens = sequence.tokens;
  const int end = rows.end(sequence);
  const int start = end - rows.count;
  if (rows.count < 1 || end > std::ssize(tokens) || end > plan_.context) {
    fail("cannot read {} tokens from position {} of {}, in a context of {}", rows.count, start,
         tokens.size(), plan_.context);
  }

  cover(rows.slot, end + kMaxWindow);
  batch_.spans.push_back({.slot = rows.slot,
                          .start = start,
                          .count = rows.count,
                          .pages = sequence.pages,
                          .following = end < std::ssize(tokens) ? known(tokens[end]) : kNoToken,
                          .sampler = sequence.sampler,
                          .images = image_rows(rows.slot)});
  for (const Token id : tokens.subspan(start, rows.count)) {
    batch_.tokens.push_back(known(id));
  }
}

/// The rows of a prompt's next pass or sweep are read while this one runs.
void Runner::gather_ngram_rows(NgramTable& table) {
  ngram_rows_.clear();
  std::vector<uint64_t> coming;
  const SweepStep& step = batch_.sweep;
  const bool ends_sweep = step && step.first_row + batch_.rows() == step.rows;
  const int ahead = batch_.path == Path::kDecode ? 0 : ends_sweep ? step.rows : plan_.capacity.rows;
  for (const Span& span : batch_.spans) {
    const std::vector<Token>& tokens = sequences_[span.slot].tokens;
    const int end = span.start + span.count;
    const int last = std::min(end + ahead, static_cast<int>(tokens.size()));
    recent_.clear();
    for (int at = std::max(0, span.start - model_.shape().ngram.order); at < last; ++at) {
      recent_.push_back(known(tokens[at]));
      if (at < span.start) continue;
      model_.config().ngram_hash.append_rows(recent_, at < end ? ngram_rows_ : coming);
    }
  }
  batch_.ngram_rows = table.gather(ngram_rows_);
  if (!coming.empty()) table.read_ahead(std::move(coming));
}

std::span<const ImageRows> Runner::image_rows(int slot) {
  std::vector<ImageRows>& rows = image_rows_[slot];
  rows.clear();
  for (const auto& [start, image] : sequences_[slot].images) {
    rows.push_back({start, image->grid.height, image->grid.width, image->vectors});
  }
  return rows;
}

}  // namespace lode
