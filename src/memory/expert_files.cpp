#include "memory/expert_files.hpp"

#include <algorithm>
#include <cstring>

#include "base/log.hpp"
#include "memory/narrowing.hpp"
#include "ops/offload.hpp"

namespace lode {
namespace {

/// They mostly wait for the disk, so their number need not follow the cores, and they never spin.
constexpr int kReaders = 16;

static_assert(kBlockBytes % DirectFile::kAlignment == 0);

}  // namespace

bool ExpertSource::can_be_narrowed() const {
  return !layers.empty() && std::ranges::all_of(layers.back(), [](const MatrixStack& stack) {
    return stack.first.type == WeightType::Q8_0;
  });
}

ExpertSource ExpertSource::narrowed() const {
  ExpertSource source = *this;
  for (MatrixStack& stack : source.layers.back()) stack.first.type = WeightType::Q4_0;
  source.is_narrowed = true;
  return source;
}

ExpertFiles::ExpertFiles(const ExpertSource& source, std::span<const ExpertSize> sizes,
                         Packing packing)
    : experts_(source.experts()),
      layers_(source.layers.size()),
      readers_(kReaders, ThreadPool::Spin{0}) {
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    const bool is_narrowed = source.is_narrowed && layer + 1 == layers_.size();
    const bool is_direct = packing == Packing::kBlocks && !is_narrowed;
    for (int i = 0; i < 3; ++i) {
      const MatrixStack& stack = source.layers[layer][i];
      const MappedFile& file = **std::ranges::find_if(
          source.files, [&](const MappedFile* each) { return each->holds({stack.first.data, 1}); });
      layers_[layer][i] = {.file = &file,
                           .direct = is_direct ? open_direct(file) : nullptr,
                           .first = static_cast<uint64_t>(stack.first.data - file.bytes().data()),
                           .stride = stack.stride,
                           .bytes = stack.first.bytes(),
                           .start = sizes[layer].start_in_ram(i, packing),
                           .is_narrowed = is_narrowed};
    }
  }
}

const DirectFile* ExpertFiles::open_direct(const MappedFile& file) {
  const auto [entry, is_new] = direct_files_.try_emplace(&file);
  if (!is_new) return entry->second.get();
  entry->second = DirectFile::open(file);
  if (!entry->second) {
    log_info(
        "{} cannot be read directly, so its experts pass through the system's file cache, at the "
        "cost of a copy",
        file.path().string());
  }
  return entry->second.get();
}

void ExpertFiles::read(std::span<const Read> reads) {
  // Reads that run together lie far apart. Threads that touch a new huge page at once would each
  // clear one, and all but the first for nothing.
  const int matrices = 3 * static_cast<int>(reads.size());
  const int apart = ceil_div(matrices, kReaders);
  readers_.run(std::min(matrices, kReaders) * apart, [&](int task, int /*thread*/) {
    const int matrix = task % kReaders * apart + task / kReaders;
    if (matrix >= matrices) return;
    const auto [expert, slot] = reads[matrix / 3];
    read_matrix(layers_[expert / experts_][matrix % 3], expert % experts_, slot);
  });
}

std::array<size_t, 3> ExpertFiles::offsets(ExpertId expert) const {
  std::array<size_t, 3> offsets;
  std::ranges::transform(layers_[expert / experts_], offsets.begin(), [&](const Part& part) {
    return part.start + lead(part, expert % experts_);
  });
  return offsets;
}

/// How far into its room a matrix begins.
size_t ExpertFiles::lead(const Part& part, int index) {
  if (part.direct == nullptr) return 0;
  return position(part, index) % kBlockBytes / ExpertFetch::kAlignment * ExpertFetch::kAlignment;
}

void ExpertFiles::read_narrowed(const Part& part, int index, std::byte* room) {
  thread_local std::vector<std::byte> wide;
  wide.resize(part.bytes / bytes_of(WeightType::Q4_0, kGroup) * bytes_of(WeightType::Q8_0, kGroup));
  part.file->read(position(part, index), wide);
  narrow_q8_0(wide, room);
}

void ExpertFiles::read_matrix(const Part& part, int index, std::byte* slot) {
  const uint64_t from = position(part, index);
  std::byte* room = slot + part.start;
  if (part.is_narrowed) return read_narrowed(part, index, room);
  if (part.direct == nullptr) return part.file->read(from, {room, part.bytes});

  const size_t skipped = from % kBlockBytes;
  part.direct->read(from - skipped, {room, skipped + part.bytes});
  if (const size_t aligned = lead(part, index); aligned != skipped) {
    std::memmove(room + aligned, room + skipped, part.bytes);
  }
}

}  // namespace lode
