// Decides how far to draft, and how many of the drafts to verify. It never changes an answer.
#pragma once

#include <deque>
#include <map>
#include <span>

#include "engine/guess.hpp"
#include "engine/options.hpp"
#include "engine/round_cost.hpp"
#include "ops/batch.hpp"

namespace lode {

/// What a stream's sources expect after its last token.
struct Guesses {
  Guess layer;
  Guess repeat;
};

/// What a round did.
struct RoundRecord {
  int streams = 1;
  int drafts = 0;  // verified, in all streams together
  int steps = 0;
  int tokens = 0;
  double seconds = 0;
};

/// Tokens a second are highest when each piece of work is done only if it yields more tokens than
/// the same time yields on average. So a draft is verified if its chance exceeds the average yield
/// of a row's time, and a step is drafted if what recent drafts of that step would gain in that way
/// exceeds the average yield of a step's time.
///
/// Costs differ with the number of streams in a round, so each number has a policy of its own.
class DraftPolicy {
 public:
  /// `acceptance` must outlive this.
  DraftPolicy(const DraftOptions& options, bool has_layer, const Acceptance& acceptance);

  /// The most drafts that a window may hold.
  int max_drafts() const;
  /// How many drafts the layer should propose at the end of this round.
  int steps() const;
  /// The drafts to verify in this round: a start of the guess that promises more.
  std::span<const Draft> choose(const Guesses& guesses) const;

  /// Takes note of what `steps` steps of the layer proposed for one stream.
  void observe(const Guess& proposed, int steps);
  /// Ends the round.
  void observe(const RoundRecord& round);

 private:
  struct Offer {
    int count = 0;
    double gain = 0;  // in tokens
  };
  struct Proposed {
    Guess guess;
    int steps = 0;  // more than the guess has, if it was cut
  };

  bool adaptive() const { return options_.window == 0; }
  double yield() const;
  double row_price() const;
  double step_gain(int step) const;
  Offer appraise(const Guess& guess) const;
  int trial(int first_round) const;
  bool affords_trial() const;

  DraftOptions options_;
  bool has_layer_;
  const Acceptance& acceptance_;
  RoundCost cost_;
  // Of one stream in recent rounds.
  double mean_tokens_ = 1;
  double mean_drafts_ = 0;
  double mean_steps_ = 0;
  std::deque<Proposed> recent_;
  std::map<std::pair<int, int>, double> last_seconds_;  // by a round's drafts and steps
  int64_t rounds_ = 0;
  int64_t last_trial_ = 0;  // the start of the last period that tried one more
  int reach_ = 1;           // the most drafts and steps that seem worth a try so far
};

}  // namespace lode
