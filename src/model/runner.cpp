#include "model/runner.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cpu/device.hpp"
#include "memory/expert_tiers.hpp"

namespace lode {

Runner::Runner(const Model& model, Device& device, const Demand& demand)
    : model_(model),
      device_(device),
      threads_(demand.offload.threads),
      plan_(model.plan(device, demand)),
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

Sequence& Runner::restart(int slot, std::span<const Token> tokens,
                          std::span<const PlacedImage> images) {
  Sequence& sequence = sequences_[slot];
  pages_.release(sequence.pages);
  sequence.tokens.assign(tokens.begin(), tokens.end());
  sequence.images.assign(images.begin(), images.end());
  sequence.position = 0;
  return sequence;
}

int Runner::prompt_rows(const Sequence& sequence) const {
  if (sequence.unread() <= plan_.capacity.rows) return sequence.unread();
  const int end = (sequence.position + plan_.capacity.rows) / kPromptAlignment * kPromptAlignment;
  return end - sequence.position;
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
  ngram_rows_.clear();
  for (const Rows& part : rows) add_span(part);
  if (ngram_table_) batch_.ngram_rows = ngram_table_->gather(ngram_rows_);
  backend_->run(batch_, program);
}

void Runner::add_span(const Rows& rows) {
  Sequence& sequence = sequences_[rows.slot];
  const std::span<const Token> tokens = sequence.tokens;
  const int end = sequence.position + rows.count;
  if (rows.count < 1 || rows.count > sequence.unread() || end > plan_.context) {
    fail("cannot read {} tokens from position {} of {}, in a context of {}", rows.count,
         sequence.position, tokens.size(), plan_.context);
  }

  const auto known = [&](Token id) { return is_image_id(id) ? model_.image_token() : id; };
  pages_.cover(sequence.pages, end + kMaxWindow);
  batch_.spans.push_back(
      {.slot = rows.slot,
       .start = sequence.position,
       .count = rows.count,
       .pages = sequence.pages,
       .following = rows.count < sequence.unread() ? known(tokens[end]) : kNoToken,
       .sampler = sequence.sampler,
       .images = image_rows(rows.slot)});
  recent_.clear();
  const int first = std::max(0, sequence.position - model_.shape().ngram.order);
  for (int position = first; position < end; ++position) {
    recent_.push_back(known(tokens[position]));
    if (position < sequence.position) continue;
    batch_.tokens.push_back(recent_.back());
    if (ngram_table_) model_.config().ngram_hash.append_rows(recent_, ngram_rows_);
  }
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
