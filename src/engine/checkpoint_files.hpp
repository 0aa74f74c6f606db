// Checkpoints on disk.
#pragma once

#include <span>

#include "engine/checkpoint.hpp"

namespace lode {

/// The folder of one key holds two kinds of file, each named by a SHA-256:
///
///     <of the file>.page             a page of the KV cache
///     <of the manifest>.checkpoint   a slot's state, and then the manifest: the number of tokens,
///                                    whether it is an anchor, the tokens, and the SHA-256 of the
///                                    state and of each page
///
/// Files appear whole and never change, and any may vanish at any time, so servers share a folder
/// without locks. Writing does not wait for the disk: a file outlasts a kill, and one that a power
/// cut has damaged fails its checksum. The limit covers all keys, and is kept by removing what was
/// used longest ago.
class CheckpointFiles {
 public:
  /// `key` describes all that the meaning of the bytes depends on.
  CheckpointFiles(const std::filesystem::path& cache_folder, const std::string& key, uint64_t limit,
                  size_t state_bytes);

  /// The `most` last used, the oldest first. Removes those whose manifest is damaged.
  std::vector<StateCheckpoint> list(size_t most) const;

  /// Writes them side by side.
  std::vector<RecordFile> write_pages(std::span<const std::span<const std::byte>> pages);
  RecordFile write_checkpoint(const StateCheckpoint& checkpoint, std::span<const std::byte> state,
                              std::span<const RecordFile> pages);

  // Any thread may call these.
  /// Throws if the file is gone, or damaged, and then removes it.
  static void read(const RecordFile& file, std::span<std::byte> out);
  /// False if the file is gone.
  static bool mark_used(const RecordFile& file);
  static void remove(const std::filesystem::path& path);

 private:
  StateCheckpoint read_manifest(const std::filesystem::path& path) const;
  std::filesystem::path page_path(const std::string& checksum) const;
  void make_room(uint64_t bytes);

  std::filesystem::path root_;
  std::filesystem::path folder_;
  uint64_t limit_;
  size_t state_bytes_;
  uint64_t allowance_ = 0;  // what may be written before the folder is measured again
};

}  // namespace lode
