// One conversation in one file, which unlike the cache's own is the user's to keep.
#pragma once

#include <cstdint>
#include <filesystem>

namespace lode {

class ConversationCache;

struct ConversationFile {
  int tokens = 0;
  uint64_t bytes = 0;
};

// No scheduler may be using the cache during either of these.

/// Writes the last conversation with this Request::label. It replaces no other kind of file.
ConversationFile save_conversation(ConversationCache& cache, const std::filesystem::path& path,
                                   int label);

/// Makes it the last conversation with this label. The cache is left alone unless the whole file is
/// sound, is this model's and fits `context`.
ConversationFile restore_conversation(ConversationCache& cache, const std::filesystem::path& path,
                                      int label, int context);

}  // namespace lode
