// The runner's slots, and the traffic between them and the conversation cache.
#pragma once

#include <deque>

#include "engine/conversation_cache.hpp"
#include "engine/marks.hpp"
#include "engine/page_ledger.hpp"
#include "engine/request.hpp"

namespace lode {

/// How a request left its slot.
enum class SlotOutcome : uint8_t {
  kComplete,
  kTrimmed,  // by Request::judge, so the client lacks the answer's last tokens
  kCut,      // cancelled in its answer, so the state may be past what the client kept
  kUnread,   // cancelled in its prompt, so no logits vouch for the state
  kAborted,  // by the device's fault, which casts no doubt on what it resumed from
  kFailed,
};

/// A checkpoint copies only the slot's state. Its pages stay on the device until there is time to
/// copy them, or until they are about to be overwritten.
class Slots {
 public:
  /// Without a cache, a request can only continue what a free slot has read.
  Slots(Runner& runner, ConversationCache* cache);

  /// Whether a slot is free, and the pages for the prompt can be granted.
  bool has_room_for(const Request& request) const;

  /// Returns a slot whose sequence is the prompt, read as far as it has been before. Notes in
  /// `timings` how far that is.
  int acquire(const Request& request, Timings& timings);
  /// The rows of the slot's next prompt pass, or of its sweep.
  Rows prompt_rows(int slot) const;
  /// Whether the pages for the slot's next round can be granted. Some request always may go on.
  bool may_decode(int slot);
  /// Gives the rows of a pass their pages, at the cost of free slots if need be.
  void before_pass(std::span<const Rows> pass);
  /// Call after each prompt pass or sweep but the last. A sweep that is cut short loses the slot's
  /// state, so each leaves a checkpoint for the next.
  void after_prompt_pass(int slot, bool was_sweep);
  /// Takes a checkpoint at a position of the last pass, in place of the one that the answer has.
  /// It lasts only if the client loses the answer's end.
  void mark_answer(int slot, int position);
  /// Returns the checkpoint of the turn before, having left nothing that keeps it from the disk.
  std::weak_ptr<StateCheckpoint> secure_source(int slot);
  void release(int slot, SlotOutcome outcome);

  /// Copies one page towards the disk. False if none was left.
  bool tidy();
  /// Leaves nothing that the cache needs on the device.
  void evacuate();

 private:
  struct Slot {
    /// The cache's records that the slot's pages hold. Only a record without a copy can grow, so a
    /// page that is not full leaves this list when it is copied.
    std::vector<std::weak_ptr<Record>> pages;
    int covered = 0;  // positions in those records

    // Of the request.
    bool keeps = false;
    bool is_new_turn = false;  // and not the rest of an answer
    int label = 0;
    std::deque<Mark> marks;
    int resumed_at = 0;
    std::weak_ptr<StateCheckpoint> source;
    std::weak_ptr<StateCheckpoint> in_answer;
  };

  int resume(std::span<const Token> prompt, Timings& timings);
  int slot_for(const CacheMatch& match) const;
  size_t pages_in_place(int slot, const CacheMatch& match) const;
  void restore(int slot, const CacheMatch& match);
  int start_afresh();
  PageLedger::Claim claim_of(const Request& request) const;
  void cover(int slot, int positions);
  void clear(int slot);

  std::shared_ptr<StateCheckpoint> take_checkpoint(int slot, Mark mark);
  bool copy_page(int slot, size_t index);
  void vacate(int slot, size_t first_page);

  Runner& runner_;
  ConversationCache* cache_;
  StateMap map_;
  std::vector<Slot> slots_;
  PageLedger ledger_;
  bool is_tidy_ = true;
  std::deque<int> free_;  // the one that has been idle longest comes first
};

}  // namespace lode
