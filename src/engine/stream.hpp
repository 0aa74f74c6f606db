// A request that has a slot: what it asks of each pass, and what it keeps of the result.
#pragma once

#include <memory>

#include "engine/draft_policy.hpp"
#include "engine/job.hpp"
#include "engine/penalties.hpp"
#include "engine/repeat_index.hpp"
#include "engine/slots.hpp"
#include "model/runner.hpp"
#include "text/grammar/matcher.hpp"

namespace lode {

/// The logits of the emittable tokens, for each row. Empty unless the stream is scored.
using LogitRows = std::vector<std::span<const float>>;

/// Once the prompt has been read, the sequence has one unread token between rounds: the last pick.
class Stream {
 public:
  /// `sequence` holds the job's prompt, of which it may have read a start already.
  Stream(std::shared_ptr<Job> job, int slot, Sequence& sequence, int context,
         const DraftOptions& drafting, Timings timings);

  int slot() const { return slot_; }
  const Sequence& sequence() const { return sequence_; }
  bool reading() const { return timings_.rounds.empty(); }
  /// Whether it needs the logits that its tokens are picked from.
  bool scored() const { return job_->request().alternatives.has_value(); }
  bool cancelled() const { return job_->cancelled(); }
  bool ended() const { return outcome_.has_value(); }
  SlotOutcome outcome() const { return outcome_.value_or(SlotOutcome::kFailed); }

  /// For the row that picks the next token.
  Steering steering() { return {penalties_.adjustments(), masks({}).front()}; }
  /// Moves past `count` tokens of the prompt.
  void advance_prompt(int count);
  /// Tells the client of work that is worth `count` further tokens.
  void report_progress(int count);

  /// Puts drafts after the last pick, and appends each row's steering. Returns the rows.
  Rows open_window(const DraftPolicy& policy, std::vector<Steering>& steering);
  /// Keeps the window's rows for as long as each draft is the pick of the row before, and the
  /// answer goes on. Returns how many that is, which is also the number of tokens gained.
  int close_window(std::span<const Token> picks, const LogitRows& logits, Acceptance& acceptance);

  /// Adds tokens to the answer, up to the one that ends it. Returns how many were taken. A scored
  /// stream needs the logits of each to stay as they are until `publish`.
  int emit(std::span<const Token> tokens, const LogitRows& logits);
  /// Hands those tokens to the caller. Waking it takes a while, and a scored stream's odds longer.
  void publish();
  /// After `emit`: the position at which the answer may come to be cut, if a checkpoint there is
  /// worth its time. The state can be resumed from there only until the next pass.
  std::optional<int> take_cut();
  void set_proposals(Guess guess) { guesses_.layer = std::move(guess); }

  void finish(Finish finish);
  /// Also discards the slot's state, which can no longer be trusted.
  void fail(std::exception_ptr error, SlotOutcome outcome = SlotOutcome::kFailed);
  /// Tells the caller how it has ended. See Job::finish.
  void report(std::weak_ptr<StateCheckpoint> source);

 private:
  bool endless() const;
  /// Asks Request::judge about the sequence's last token.
  bool judged_last();
  /// One for the next token, and one for each draft before the first that the grammar forbids.
  std::vector<std::shared_ptr<const TokenMask>> masks(std::span<const Draft> drafts);
  std::exception_ptr why_no_token() const;

  std::shared_ptr<Job> job_;
  int slot_;
  Sequence& sequence_;
  int context_;
  int tokens_left_;
  Penalties penalties_;
  std::optional<grammar::Matcher> matcher_;
  RepeatIndex repeats_;
  Guesses guesses_;
  Timings timings_;
  std::vector<Token> unpublished_;
  LogitRows logits_;  // of those

  std::optional<int> open_from_;  // the first of the last tokens whose Verdict is not kSettled
  bool newly_open_ = false;       // in the last pass
  int cuts_taken_ = 0;

  std::optional<SlotOutcome> outcome_;
  Finish finish_ = Finish::kStop;
  std::exception_ptr error_;
};

}  // namespace lode
