#include "engine/conversation_cache.hpp"

#include <algorithm>
#include <ranges>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/thread_pool.hpp"
#include "engine/errors.hpp"

namespace lode {
namespace {

constexpr size_t kMostCheckpoints = 512;
/// Checkpoints that a conversation keeps beside its anchors: enough to edit its last message.
constexpr int kRecentCheckpoints = 4;
/// Records that are read and checked at once.
constexpr int kReaders = 16;
/// The second is for a checkpoint whose pages were removed from the disk meanwhile.
constexpr int kWriteAttempts = 2;
/// That a card finds memory ready for: the states of an agent's turn and of a side request.
constexpr int kSpareStates = 5;
constexpr int kSparePages = 16;

std::string key_of(const Model& model, const StateMap& map) {
  return fmt::format("{}{}\n{}\n{}", model.identity(), map.format, map.slots.layout(),
                     map.pages.layout());
}

int shared_length(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace

ConversationCache::ConversationCache(Runner& runner, Device& device, CacheSetup setup)
    : setup_(std::move(setup)), buffers_(device, setup_.ram_bytes) {
  const Shape& shape = runner.model().shape();
  const StateMap map = runner.backend().state_map();
  rewinds_ = shape.delta_net.layers == 0 && shape.indexer.heads == 0 && shape.ngram.heads == 0;
  state_bytes_ = map.slots.bytes();
  page_bytes_ = map.pages.bytes();
  if (setup_.ram_bytes < bytes_with(1)) {
    log_warning(
        "a checkpoint needs {} of RAM, but the cache has {}: raise --conversation-cache-mib",
        format_bytes(bytes_with(1)), format_bytes(setup_.ram_bytes));
  }
  key_ = key_of(runner.model(), map);
  if (device.offloads()) buffers_.keep({{state_bytes_, kSpareStates}, {page_bytes_, kSparePages}});
  if (setup_.folder.empty() || setup_.disk_bytes == 0) return;

  try {
    files_.emplace(setup_.folder, key_, setup_.disk_bytes, state_bytes_);
  } catch (const std::runtime_error& error) {
    log_warning("conversations will not be saved: {}. Choose another --cache-dir", error.what());
    return;
  }
  for (StateCheckpoint& saved : files_->list(kMostCheckpoints)) {
    checkpoints_.push_back(std::make_shared<StateCheckpoint>(std::move(saved)));
  }
  log_info("Conversations take up to {} of RAM and {} in {}, which holds {} checkpoints",
           format_bytes(setup_.ram_bytes), format_bytes(setup_.disk_bytes), setup_.folder.string(),
           checkpoints_.size());
  writer_ = std::jthread([this](const std::stop_token& stop) { write_behind(stop); });
}

bool ConversationCache::can_store(size_t pages) const {
  return files_ && bytes_with(pages) <= setup_.disk_bytes;
}

bool ConversationCache::can_hold(size_t pages) const {
  return can_store(pages) || bytes_with(pages) <= setup_.ram_bytes;
}

CacheMatch ConversationCache::find(std::span<const Token> prompt) const {
  const Lock lock(mutex_);
  const auto size = static_cast<int>(prompt.size());
  CacheMatch match;
  int most_shared = -1;
  for (const auto& checkpoint : checkpoints_) {
    const int shared = shared_length(checkpoint->tokens, prompt);
    const bool whole = shared == std::ssize(checkpoint->tokens);
    if (shared > most_shared || (shared == most_shared && whole)) {
      most_shared = shared;
      match.differs_at = whole || shared == size ? std::nullopt : std::optional(shared);
    }

    // The last token is always read, for its logits.
    const int position = std::min(shared, size - 1);
    const bool usable = rewinds_ || (whole && shared < size);
    if (usable && position >= std::max(match.position, 1) &&
        tells_images_apart(prompt.first(position))) {
      match.checkpoint = checkpoint;
      match.position = position;
    }
  }
  return match;
}

CacheUsage ConversationCache::usage() const {
  const Lock lock(mutex_);
  CacheUsage usage{.ram_bytes = buffers_.used(), .ram_limit = buffers_.budget(), .conversations{}};
  for (const auto& checkpoint : std::views::reverse(checkpoints_)) {
    const std::vector<Token>& tokens = checkpoint->tokens;
    const auto continues = [&](const auto& other) {  // From the end, where others differ at once.
      return other->tokens.size() > tokens.size() &&
             std::equal(tokens.rbegin(), tokens.rend(), other->tokens.rend() - std::ssize(tokens));
    };
    if (std::ranges::any_of(checkpoints_, continues)) continue;
    const Record& state = *checkpoint->state;
    usage.conversations.push_back(
        {static_cast<int>(tokens.size()), state.memory != nullptr, state.file.has_value()});
  }
  return usage;
}

/// The longest comes first.
ConversationCache::Checkpoints ConversationCache::along(std::span<const Token> tokens) const {
  Checkpoints found;
  for (const auto& checkpoint : checkpoints_) {
    if (shared_length(checkpoint->tokens, tokens) == std::ssize(checkpoint->tokens)) {
      found.push_back(checkpoint);
    }
  }
  std::ranges::sort(found, std::greater(), [](const auto& each) { return each->tokens.size(); });
  return found;
}

ConversationCache::Checkpoints ConversationCache::last_used(int label) const {
  const Lock lock(mutex_);
  if (const auto found = labelled_.find(label); found != labelled_.end())
    return along(found->second);
  // Labels are not saved, so after a restart all conversations have the default.
  return label != 0 || checkpoints_.empty() ? Checkpoints() : along(checkpoints_.back()->tokens);
}

std::shared_ptr<StateCheckpoint> ConversationCache::add(std::span<const Token> tokens, bool anchor,
                                                        RecordList pages, const Save& save_state) {
  auto checkpoint = std::make_shared<StateCheckpoint>();
  checkpoint->tokens.assign(tokens.begin(), tokens.end());
  checkpoint->anchor = anchor;
  checkpoint->state = std::make_shared<Record>();
  checkpoint->pages = std::move(pages);
  if (!fill(*checkpoint->state, state_bytes_, save_state)) return nullptr;

  const Lock lock(mutex_);
  for (const auto& twin : along(tokens)) {
    if (twin->tokens.size() < tokens.size()) break;
    checkpoint->anchor |= twin->anchor;
    erase(twin);
  }
  if (checkpoints_.size() == kMostCheckpoints) erase(std::shared_ptr(checkpoints_.front()));
  checkpoints_.push_back(checkpoint);
  return checkpoint;
}

void ConversationCache::confirm(std::span<const Token> tokens, int resumed_at, int label) {
  const Lock lock(mutex_);
  labelled_[label].assign_range(tokens);
  auto newer = checkpoints_.end();
  int room = rewinds_ ? 2 : kRecentCheckpoints;
  bool has_fallback = !files_;  // which a kill would leave of the turns before
  Checkpoints replaced;
  for (const auto& checkpoint : along(tokens)) {
    const int length = static_cast<int>(checkpoint->tokens.size());
    const bool saved = length <= resumed_at && checkpoint->state->file;
    const bool needed = !has_fallback && (saved || length == resumed_at);
    has_fallback |= saved;
    if (!checkpoint->anchor && room-- <= 0 && !needed) {
      replaced.push_back(checkpoint);
      continue;
    }
    checkpoint->attempts = can_store(checkpoint->pages.size()) ? kWriteAttempts : 0;
    checkpoint->reused = checkpoint->state->file.has_value();
    const auto place = std::ranges::find(checkpoints_, checkpoint);
    newer = std::rotate(place, place + 1, newer);
  }
  for (const auto& checkpoint : replaced) erase(checkpoint);
  wake_writer();
}

void ConversationCache::discard(const std::shared_ptr<StateCheckpoint>& checkpoint) {
  const Lock lock(mutex_);
  erase(checkpoint);
}

void ConversationCache::discard_along(std::span<const Token> tokens, int from) {
  const Lock lock(mutex_);
  for (const auto& checkpoint : along(tokens)) {
    if (std::ssize(checkpoint->tokens) >= from) erase(checkpoint);
  }
}

/// Its pages stay on disk until they are the oldest files, since others may share them.
void ConversationCache::erase(const std::shared_ptr<StateCheckpoint>& checkpoint) {
  if (std::erase(checkpoints_, checkpoint) == 0 || !checkpoint->state->file) return;
  unwanted_files_.push_back(checkpoint->state->file->path);
  wake_writer();
}

bool ConversationCache::has_copy(const Record& record) const {
  const Lock lock(mutex_);
  return record.memory || record.file;
}

bool ConversationCache::copy_page(Record& page, const Save& save) {
  const bool copied = fill(page, page_bytes_, save);
  const Lock lock(mutex_);
  wake_writer();
  return copied;
}

bool ConversationCache::fill(Record& record, size_t bytes, const Save& save) {
  Lock lock(mutex_);
  std::shared_ptr<void> memory = buffers_.take(bytes);
  while (!memory) {
    if (bytes > buffers_.budget() || !release_memory(lock)) return false;
    memory = buffers_.take(bytes);
  }
  lock.unlock();
  save(static_cast<std::byte*>(memory.get()));
  lock.lock();
  record.memory = std::move(memory);
  return true;
}

/// Gives up a record that is on disk too, or waits for the writer to make one, or else gives up a
/// checkpoint. False if there is nothing left to give up.
bool ConversationCache::release_memory(Lock& lock) {
  std::shared_ptr<StateCheckpoint> oldest;
  for (const auto& checkpoint : checkpoints_) {
    const auto release = [&](const std::shared_ptr<Record>& record) {
      if (!record->memory) return false;
      if (!oldest) oldest = checkpoint;
      if (record->file) record->memory.reset();
      return !record->memory;
    };
    const RecordList& pages = checkpoint->pages;  // of which the last are the least shared
    if (release(checkpoint->state) || std::any_of(pages.rbegin(), pages.rend(), release)) {
      return true;
    }
  }
  if (writing_) {
    changed_.wait(lock);
    return true;
  }
  if (oldest) erase(oldest);
  return oldest != nullptr;
}

/// The state is the longest task, so it starts first.
void ConversationCache::read(const std::shared_ptr<Record>& state,
                             std::span<const std::shared_ptr<Record>> pages, const Load& load) {
  struct Task {
    Record* record;
    Record copies;
    size_t index, bytes;
  };
  std::vector<Task> tasks;
  {
    const Lock lock(mutex_);
    if (state) tasks.push_back({state.get(), *state, pages.size(), state_bytes_});
    for (size_t index = 0; const auto& page : pages) {
      tasks.push_back({page.get(), *page, index++, page_bytes_});
    }
  }
  int on_disk = 0;
  for (const Task& task : tasks) {
    if (!task.copies.memory && !task.copies.file)
      fail<LostRecordError>("a part of it is no longer held");
    on_disk += task.copies.memory ? 0 : 1;
  }

  ThreadPool readers(std::clamp(on_disk, 1, kReaders), ThreadPool::Spin{});
  std::vector<Pages> staging(readers.size());
  std::mutex loading;
  readers.run(static_cast<int>(tasks.size()), [&](int number, int thread) {
    const auto& [record, copies, index, bytes] = tasks[number];
    const auto* from = static_cast<const std::byte*>(copies.memory.get());
    if (!copies.memory) {
      if (staging[thread].size() < bytes) staging[thread] = Pages(bytes);
      from = staging[thread].data();
      try {
        CheckpointFiles::read(*copies.file, {staging[thread].data(), bytes});
      } catch (const Error& error) {
        const Lock lock(mutex_);
        record->file.reset();
        throw LostRecordError(error.what());
      }
    }
    const std::scoped_lock lock(loading);
    load(index, from);
  });
}

}  // namespace lode
