// The thread that takes the conversation cache to disk.
#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "engine/conversation_cache.hpp"

namespace lode {
namespace {

template <class Work>
void unlocked(std::unique_lock<std::mutex>& lock, Work work) {
  lock.unlock();
  try {
    work();
  } catch (...) {
    lock.lock();
    throw;
  }
  lock.lock();
}

std::span<const std::byte> contents(const std::shared_ptr<void>& memory, size_t bytes) {
  return {static_cast<const std::byte*>(memory.get()), bytes};
}

}  // namespace

void ConversationCache::wake_writer() {
  writing_ = files_.has_value();
  changed_.notify_all();
}

/// After a stop it goes on for as long as there is work.
void ConversationCache::write_behind(const std::stop_token& stop) {
  Lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return writing_; })) {
    writing_ = write_next(lock);
    changed_.notify_all();
  }
}

/// Does one step, for the checkpoint used last that has one. False if none has.
bool ConversationCache::write_next(Lock& lock) {
  if (!unwanted_files_.empty()) {
    const auto paths = std::exchange(unwanted_files_, {});
    unlocked(lock, [&] { std::ranges::for_each(paths, CheckpointFiles::remove); });
    return true;
  }
  for (size_t count = checkpoints_.size(); count > 0; --count) {
    const std::shared_ptr<StateCheckpoint> checkpoint = checkpoints_[count - 1];
    try {
      if (advance(checkpoint, lock)) return true;
    } catch (const std::exception& error) {
      checkpoint->attempts = 0;
      if (!std::exchange(warned_, true)) {
        log_warning("a conversation was not saved: {}. Make room, or choose another --cache-dir",
                    error.what());
      }
      return true;
    }
  }
  return false;
}

/// Gives up the lock only if it returns true.
bool ConversationCache::advance(const std::shared_ptr<StateCheckpoint>& checkpoint, Lock& lock) {
  Record& state = *checkpoint->state;
  if (std::exchange(checkpoint->reused, false) && state.file) {
    if (!CheckpointFiles::mark_used(*state.file)) state.file.reset();
    mark_pages_used(*checkpoint, lock);
    return true;
  }
  if (state.file || !state.memory || checkpoint->attempts == 0) return false;

  RecordFile file;
  for (const auto& page : checkpoint->pages) {
    if (page->file) continue;
    const std::shared_ptr<void> memory = page->memory;
    if (!memory) return false;
    unlocked(lock, [&] { file = files_->write_page(contents(memory, page_bytes_)); });
    page->file = file;
    return true;
  }
  std::vector<RecordFile> pages;
  pages.reserve(checkpoint->pages.size());
  for (const auto& page : checkpoint->pages) pages.push_back(*page->file);

  // Marked first, so that the room for the state is not made at their cost.
  if (!mark_pages_used(*checkpoint, lock)) {
    --checkpoint->attempts;
    return true;
  }
  const std::shared_ptr<void> memory = state.memory;
  unlocked(lock, [&] {
    file = files_->write_checkpoint(*checkpoint, contents(memory, state_bytes_), pages);
  });
  state.file = file;
  checkpoint->reused = true;  // which leaves no page older than a checkpoint that needs it
  if (!std::ranges::contains(checkpoints_, checkpoint)) unwanted_files_.push_back(file.path);
  return true;
}

/// False if a page's file has gone, which it then forgets.
bool ConversationCache::mark_pages_used(const StateCheckpoint& checkpoint, Lock& lock) {
  bool whole = true;
  for (const auto& page : checkpoint.pages) {
    const std::optional<RecordFile> file = page->file;
    bool found = false;
    if (file) unlocked(lock, [&] { found = CheckpointFiles::mark_used(*file); });
    if (!found) page->file.reset();
    whole = whole && found;
  }
  return whole;
}

}  // namespace lode
