// The checkpoints of a model's conversations, in RAM and on disk.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "engine/buffer_pool.hpp"
#include "engine/checkpoint_files.hpp"
#include "engine/usage.hpp"
#include "model/runner.hpp"

namespace lode {

struct CacheSetup {
  size_t ram_bytes = 0;
  std::filesystem::path folder;  // empty: nothing goes to disk
  uint64_t disk_bytes = 0;
  Token turn_start = kNoToken;  // opens each message of a chat
};

/// What the cache has for a prompt.
struct CacheMatch {
  std::shared_ptr<StateCheckpoint> checkpoint;  // null if there is none to resume from
  int position = 0;                             // at which to resume
  /// Where the prompt leaves the most similar conversation, unless it continues or shortens one.
  std::optional<int> differs_at;
};

/// It outlives the backend, but not the device. One thread calls it at a time, and a thread of its
/// own writes to disk. The destructor waits for that to finish.
class ConversationCache {
 public:
  using Checkpoints = std::vector<std::shared_ptr<StateCheckpoint>>;
  using Save = std::function<void(std::byte* to)>;
  using Load = std::function<void(size_t index, const std::byte* from)>;

  /// Finds the conversations that were saved for the runner's model and backend.
  ConversationCache(Runner& runner, Device& device, CacheSetup setup);

  /// Describes all that the meaning of a record's bytes depends on.
  const std::string& key() const { return key_; }
  size_t state_bytes() const { return state_bytes_; }
  size_t page_bytes() const { return page_bytes_; }
  Token turn_start() const { return setup_.turn_start; }
  /// Whether the model has only a KV cache, so that a checkpoint serves for all its prefixes.
  bool rewinds() const { return rewinds_; }
  /// Whether a conversation of so many pages fits on disk, and whether it fits anywhere.
  bool can_store(size_t pages) const;
  bool can_hold(size_t pages) const;

  CacheMatch find(std::span<const Token> prompt) const;

  // Unlike the rest, these two may be called from any thread at any time.
  CacheUsage usage() const;
  /// Returns when the checkpoint is on disk, or when writing can do no more for it.
  void await_disk(const std::weak_ptr<StateCheckpoint>& wanted, const std::stop_token& cancel);

  /// The checkpoints of the last conversation with this Request::label, the longest first.
  Checkpoints last_used(int label) const;

  /// Adds a checkpoint whose pages may still be on the device. Null if its state has no room.
  std::shared_ptr<StateCheckpoint> add(std::span<const Token> tokens, bool anchor, RecordList pages,
                                       const Save& save_state);
  /// Logits were sound after these tokens, of which a request read those from `resumed_at` on. The
  /// checkpoints along them may now be written, and those that later ones have replaced are
  /// dropped.
  void confirm(std::span<const Token> tokens, int resumed_at, int label);
  void discard(const std::shared_ptr<StateCheckpoint>& checkpoint);
  /// Discards the checkpoints along these tokens, from a position on.
  void discard_along(std::span<const Token> tokens, int from);

  bool has_copy(const Record& record) const;
  /// Gives a page a copy in RAM. False if no room could be made.
  bool copy_page(Record& page, const Save& save);
  /// Hands over a state, if it is not null, and some pages: one at a time, but in any order and on
  /// any thread. The state's index is that after the pages. Throws if one is lost or damaged.
  void read(const std::shared_ptr<Record>& state, std::span<const std::shared_ptr<Record>> pages,
            const Load& load);

 private:
  using Lock = std::unique_lock<std::mutex>;

  size_t bytes_with(size_t pages) const { return state_bytes_ + pages * page_bytes_; }
  Checkpoints along(std::span<const Token> tokens) const;
  void erase(const std::shared_ptr<StateCheckpoint>& checkpoint);
  bool fill(Record& record, size_t bytes, const Save& save);
  bool release_memory(Lock& lock);

  // In conversation_writer.cpp.
  void wake_writer();
  void write_behind(const std::stop_token& stop);
  bool write_next(Lock& lock);
  bool advance(const std::shared_ptr<StateCheckpoint>& checkpoint, Lock& lock);
  bool write_pages(const StateCheckpoint& checkpoint, Lock& lock);
  bool mark_pages_used(const StateCheckpoint& checkpoint, Lock& lock);

  const CacheSetup setup_;
  bool rewinds_ = false;
  size_t state_bytes_ = 0;
  size_t page_bytes_ = 0;
  std::string key_;
  std::optional<CheckpointFiles> files_;  // once it is open, only the writer uses it

  mutable std::mutex mutex_;  // guards the rest
  std::condition_variable_any changed_;
  BufferPool buffers_;
  Checkpoints checkpoints_;                     // the one used longest ago comes first
  std::map<int, std::vector<Token>> labelled_;  // the last conversation with each label
  std::vector<std::filesystem::path> unwanted_files_;
  bool writing_ = false;  // the writer has work, or has yet to look for some
  bool warned_ = false;   // that writing fails

  std::jthread writer_;  // last, so that it ends before the rest is destroyed
};

}  // namespace lode
