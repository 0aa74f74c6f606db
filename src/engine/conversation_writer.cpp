// The thread that takes the conversation cache to disk.
#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "engine/conversation_cache.hpp"

namespace lode {
namespace {

/// One thread hashes and writes far less than a disk takes.
constexpr size_t kPagesAtOnce = 6;
/// A disk that is slower than this loses turns in a kill, rather than holding them up.
constexpr std::chrono::seconds kLongestWait{5};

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

void ConversationCache::await_disk(const std::weak_ptr<StateCheckpoint>& wanted,
                                   const std::stop_token& cancel) {
  Lock lock(mutex_);
  changed_.wait_for(lock, cancel, kLongestWait, [&] {
    const std::shared_ptr<StateCheckpoint> checkpoint = wanted.lock();
    if (!checkpoint) return true;
    checkpoint->awaited = writing_ && checkpoint->attempts > 0 && !checkpoint->state->file;
    return !checkpoint->awaited;
  });
}

/// After a stop it goes on for as long as there is work.
void ConversationCache::write_behind(const std::stop_token& stop) {
  Lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return writing_; })) {
    writing_ = write_next(lock);
    changed_.notify_all();
  }
}

/// Does one step: for a checkpoint that is awaited, or else for the one used last that has a step.
/// False if none has.
bool ConversationCache::write_next(Lock& lock) {
  if (!unwanted_files_.empty()) {
    const auto paths = std::exchange(unwanted_files_, {});
    unlocked(lock, [&] { std::ranges::for_each(paths, CheckpointFiles::remove); });
    return true;
  }
  std::vector<std::weak_ptr<StateCheckpoint>> order(checkpoints_.rbegin(), checkpoints_.rend());
  std::ranges::stable_partition(order, [](const auto& each) { return each.lock()->awaited; });
  for (const auto& each : order) {
    const std::shared_ptr<StateCheckpoint> checkpoint = each.lock();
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

  const auto written = [](const std::shared_ptr<Record>& page) { return page->file.has_value(); };
  if (!std::ranges::all_of(checkpoint->pages, written)) return write_pages(*checkpoint, lock);

  std::vector<RecordFile> pages;
  pages.reserve(checkpoint->pages.size());
  for (const auto& page : checkpoint->pages) pages.push_back(*page->file);

  // Marked first, so that the room for the state is not made at their cost.
  if (!mark_pages_used(*checkpoint, lock)) {
    --checkpoint->attempts;
    return true;
  }
  const std::shared_ptr<void> memory = state.memory;
  RecordFile file;
  unlocked(lock, [&] {
    file = files_->write_checkpoint(*checkpoint, contents(memory, state_bytes_), pages);
  });
  state.file = file;
  checkpoint->reused = true;  // which leaves no page older than a checkpoint that needs it
  if (!std::ranges::contains(checkpoints_, checkpoint)) unwanted_files_.push_back(file.path);
  return true;
}

/// Writes the next few that are in RAM. False, without giving up the lock, if there are none.
bool ConversationCache::write_pages(const StateCheckpoint& checkpoint, Lock& lock) {
  RecordList pages;
  std::vector<std::shared_ptr<void>> held;
  std::vector<std::span<const std::byte>> bytes;
  for (const auto& page : checkpoint.pages) {
    if (page->file) continue;
    if (!page->memory || pages.size() == kPagesAtOnce) break;
    pages.push_back(page);
    bytes.push_back(contents(held.emplace_back(page->memory), page_bytes_));
  }
  if (pages.empty()) return false;

  std::vector<RecordFile> files;
  unlocked(lock, [&] { files = files_->write_pages(bytes); });
  for (size_t index = 0; index < pages.size(); ++index) pages[index]->file = files[index];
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
