#include "memory/expert_store.hpp"

#include <algorithm>
#include <cstring>
#include <future>

#include "base/error.hpp"
#include "base/log.hpp"

namespace lode {
namespace {

/// The arena is pinned in so many pieces, each while the next is being read.
constexpr size_t kPieces = 64;

std::vector<size_t> slot_sizes(std::span<const ExpertSize> sizes, Packing packing) {
  std::vector<size_t> bytes;
  bytes.reserve(sizes.size());
  for (const ExpertSize& size : sizes) bytes.push_back(size.in_ram(packing));
  return bytes;
}

}  // namespace

ExpertStore::ExpertStore(const ExpertSource& source, std::span<const ExpertSize> sizes,
                         const ExpertRam& plan, Device& device, SlotCache::Worth worth)
    : sizes_(sizes.begin(), sizes.end()),
      experts_(source.experts()),
      plan_(plan),
      files_(source, sizes, plan.packing),
      cache_(slot_sizes(sizes, plan.packing), experts_, plan.bytes, std::move(worth)),
      arena_(plan.bytes) {
  reads_.reserve(experts_);
  copies_.reserve(3 * experts_);
  matrices_.reserve(experts_);
  load(device);
  if (pinned_bytes() < arena_.size()) make_staging(device);
}

void ExpertStore::load(Device& device) {
  struct Piece {
    size_t start = 0;
    std::vector<ExpertFiles::Read> reads;
  };
  std::vector<Piece> pieces(1);
  cache_.fill();
  cache_.for_each([&](ExpertId expert, size_t offset) {
    if (offset - pieces.back().start > arena_.size() / kPieces) pieces.push_back({offset, {}});
    pieces.back().reads.push_back({expert, arena_.data() + offset});
  });

  const auto start_reading = [&](const Piece& piece) {
    return std::async(std::launch::async, [this, &piece] { files_.read(piece.reads); });
  };
  Progress progress("Reading experts", arena_.size());
  std::future<void> reading = start_reading(pieces.front());
  for (size_t i = 0; i < pieces.size(); ++i) {
    reading.get();
    const bool is_last = i + 1 == pieces.size();
    if (!is_last) reading = start_reading(pieces[i + 1]);
    const size_t start = pieces[i].start;
    const size_t end = is_last ? arena_.size() : pieces[i + 1].start;
    progress.advance(end - start);
    if (pinned_bytes() != start) continue;
    if (auto lease = device.pin({arena_.data() + start, end - start})) {
      pins_.push_back({end, std::move(lease)});
    }
  }
}

void ExpertStore::make_staging(Device& device) {
  // The system has no more to pin, so give back enough for this, and as much again for others.
  const size_t kept = pinned_bytes() - std::min(pinned_bytes(), 2 * plan_.pass_bytes);
  while (pinned_bytes() > kept) pins_.pop_back();
  staging_ = device.allocate_host(plan_.pass_bytes);
  log_warning(
      "the system lets only {} of the experts' {} of RAM be pinned. The rest is copied once more "
      "on its way to the card, which slows prompts and leaves more to the CPU",
      format_bytes(pinned_bytes()), format_bytes(arena_.size()));
}

bool ExpertStore::is_unpinned(ExpertId expert) const {
  return staging_ && cache_.find(expert) != SlotCache::kAbsent &&
         cache_.find(expert) >= pinned_bytes();
}

std::span<const ExpertStore::Matrices> ExpertStore::bring(std::span<const ExpertId> experts,
                                                          size_t pinned, SlotCache::Admit admit,
                                                          ThreadPool& copiers) {
  matrices_.clear();
  if (experts.empty()) return {};
  const std::span<const SlotCache::Spot> spots = cache_.place(experts, admit);
  read_absent(experts, spots);

  const ExpertSize& size = size_of(experts.front());
  const size_t slot_bytes = size.in_ram(plan_.packing);
  if (staging_ && std::cmp_greater(pinned, most_at_once(experts.front() / experts_))) {
    fail("a layer fetches {} experts at once, which is more than was planned for", pinned);
  }
  auto* spare = static_cast<std::byte*>(staging_.get());
  copies_.clear();
  for (size_t i = 0; i < experts.size(); ++i) {
    const bool is_staged = i < pinned && spots[i].offset + slot_bytes > pinned_bytes();
    const std::array<size_t, 3> offsets = files_.offsets(experts[i]);
    Matrices& matrices = matrices_.emplace_back();
    for (size_t j = 0; j < matrices.size(); ++j) {
      matrices[j] = arena_.data() + spots[i].offset + offsets[j];
      if (!is_staged) continue;
      copies_.push_back({spare + offsets[j], matrices[j], size.in_file[j]});
      matrices[j] = copies_.back().to;
    }
    if (is_staged) spare += slot_bytes;
  }
  copiers.run(static_cast<int>(copies_.size()), [&](int task, int /*thread*/) {
    std::memcpy(copies_[task].to, copies_[task].from, copies_[task].bytes);
  });
  return matrices_;
}

void ExpertStore::read_absent(std::span<const ExpertId> experts,
                              std::span<const SlotCache::Spot> spots) {
  reads_.clear();
  for (size_t i = 0; i < experts.size(); ++i) {
    if (spots[i].is_new) reads_.push_back({experts[i], arena_.data() + spots[i].offset});
  }
  try {
    files_.read(reads_);
  } catch (...) {
    for (const ExpertFiles::Read& read : reads_) cache_.drop(read.expert);
    throw;
  }
  disk_bytes_ += reads_.size() * size_of(experts.front()).file_bytes();
}

}  // namespace lode
