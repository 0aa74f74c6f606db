// Reads routed experts from their files into slots of RAM.
#pragma once

#include <map>

#include "base/file.hpp"
#include "base/thread_pool.hpp"
#include "memory/expert_ranking.hpp"
#include "memory/expert_size.hpp"
#include "memory/stored_frame.hpp"

namespace lode {

/// A model's routed experts, by ExpertWeights::index.
struct ExpertSource {
  std::vector<ExpertStacks> layers;
  std::vector<const MappedFile*> files;  // in which they lie
  std::vector<StoredFrame> frames{};     // one for each layer, or none

  /// The last layer lies in its file as Q8_0, and becomes its stacks' Q4_0 as it is read.
  bool is_narrowed = false;

  int experts() const { return layers.front().front().count; }
  bool can_be_narrowed() const;
  ExpertSource narrowed() const;
};

/// Reads are positioned, never through the mapping, so a file that has shrunk is an error rather
/// than a signal. Several threads keep a queue of them before the disk.
class ExpertFiles {
 public:
  struct Read {
    ExpertId expert;
    std::byte* slot;  // at a multiple of kBlockBytes
  };

  /// Packing::kBlocks reads past the system's cache, where the file system allows it.
  ExpertFiles(const ExpertSource& source, std::span<const ExpertSize> sizes, Packing packing);

  /// Throws, with the file's name, if any fails.
  void read(std::span<const Read> reads);
  /// Where `read` puts an expert's matrices, from the start of its slot.
  std::array<size_t, 3> offsets(ExpertId expert) const;
  /// Whether `read` goes past the system's cache.
  bool is_direct(ExpertId expert) const { return layers_[expert / experts_][0].direct != nullptr; }

 private:
  /// A stack, and the room of each of its matrices in a slot.
  struct Part {
    const MappedFile* file;
    const DirectFile* direct;  // null where reads go through the system's cache
    uint64_t first;
    size_t stride;
    size_t bytes;
    size_t start;
    bool is_narrowed;
  };

  const DirectFile* open_direct(const MappedFile& file);
  static uint64_t position(const Part& part, int index) { return part.first + part.stride * index; }
  static size_t lead(const Part& part, int index);
  static void read_narrowed(const Part& part, int index, std::byte* room);
  static void read_matrix(const Part& part, int index, std::byte* slot);

  int experts_;  // in a layer
  std::map<const MappedFile*, std::unique_ptr<DirectFile>> direct_files_;
  std::vector<std::array<Part, 3>> layers_;
  ThreadPool readers_;
};

}  // namespace lode
