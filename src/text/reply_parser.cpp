#include "text/reply_parser.hpp"

#include <algorithm>
#include <optional>

#include "text/call_parser.hpp"
#include "text/lookahead.hpp"
#include "text/stop_filter.hpp"
#include "text/utf8.hpp"

namespace lode {
namespace {

using Kind = Delta::Kind;

void add(std::vector<Delta>& deltas, Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (deltas.empty() || deltas.back().kind != kind || kind == Kind::kCall) {
    deltas.push_back({kind, ""});
  }
  deltas.back().text += text;
}

}  // namespace

class ReplyParser::State {
 public:
  explicit State(ReplyFormat format)
      : format_(std::move(format)),
        stops_(format_.stops),
        thinking_(format_.thinking),
        thought_(format_.thinking),
        after_tag_(format_.thinking) {}

  std::vector<Delta> push(std::string_view piece) {
    pending_ += utf8_.push(piece);
    advance(false);
    return std::exchange(deltas_, {});
  }

  std::vector<Delta> finish(bool cut_off) {
    pending_ += utf8_.finish();
    advance(true);
    if (thinking_) {
      settle_draft(!call_ && !cut_off);
    } else if (call_ && !call_is_text_ && !cut_off && !stopped_by()) {
      add(deltas_, Kind::kArguments, call_->close());
    }
    call_.reset();
    if (!thinking_) {
      pass_on(stops_.flush());
      add(deltas_, Kind::kAnswer, std::exchange(space_, {}));
    }
    return std::exchange(deltas_, {});
  }

  bool thinking() const { return thinking_; }
  bool may_be_cut() const {
    return !thinking_ && !call_ &&
           (utf8_.holds_back() || !pending_.empty() || stops_.holds_back() || !space_.empty());
  }
  const std::string* stopped_by() const { return stops_.found(); }
  const std::vector<std::string>& rejected_calls() const { return rejected_calls_; }

 private:
  void advance(bool ended) {
    size_t used = 0;
    while (used < pending_.size() && !stopped_by()) {
      bool starved = false;
      Lookahead text(std::string_view(pending_).substr(used), ended, starved);
      call_ ? step_in_call(text) : step(text);
      if (starved) break;
      const size_t end = pending_.size() - text.rest().size();
      if (end > used) previous_ = pending_[end - 1];
      used = end;
    }
    pending_.erase(0, used);
  }

  /// Steps over one tag or one run of text, and changes nothing if `text` becomes starved.
  void step(Lookahead& text) {
    const std::string_view start = text.rest();
    const auto taken = [&] { return start.substr(0, start.size() - text.rest().size()); };
    if (format_.raw) {
      text.skip(start.size());
      return add(deltas_, Kind::kAnswer, stops_.push(start));
    }

    if (format_.json && answering_) {
      text.skip(start.size());
      return write(start);
    }

    if (!previous_ && text.take("<think>")) {
      thinking_ = thought_ = after_tag_ = true;
      return;
    }
    const bool closes = thought_ && take_thinking_end(text);
    const bool may_call = !closes && (!format_.tools.empty() || format_.undeclared_tools);
    const auto name = may_call ? take_call_opening(text) : std::nullopt;
    if (text.starved()) return;
    if (closes) return end_thinking();
    if (name) return begin_call(*name, taken());

    text.skip(start.find('<', 1));
    if (!draft_.empty() && taken().find_first_not_of(kWhiteSpace) == std::string_view::npos) {
      draft_text_ += taken();
    } else {
      settle_draft(false);
      write(taken());
    }
  }

  /// A </think> in the middle of a sentence is being talked about, and is left as text.
  bool take_thinking_end(Lookahead& text) const {
    Lookahead end = text;
    if (!end.take("</think>")) return false;
    const bool in_sentence = std::string_view(" `'\"(").contains(previous_.value_or('\n'));
    if (in_sentence && !end.at_end() && !end.sees("\n")) return false;
    text = end;
    return true;
  }

  /// A second </think> only disappears.
  void end_thinking() {
    if (!thinking_) return;
    settle_draft(false);
    thinking_ = false;
    after_tag_ = true;
    space_.clear();
  }

  void begin_call(std::string_view name, std::string_view opening) {
    const auto tool = std::ranges::find(format_.tools, name, &Tool::name);
    const bool declared = tool != format_.tools.end();
    call_is_text_ = !declared && !format_.undeclared_tools;
    if (call_is_text_ && thinking_) {
      settle_draft(false);
      return write(opening);
    }

    call_.emplace(declared ? ToolSchema(*tool) : ToolSchema());
    if (call_is_text_) {
      rejected_calls_.emplace_back(name);
    } else if (!thinking_) {
      pass_on(stops_.flush());
      space_.clear();
      after_tag_ = true;
    }
    write_call(Kind::kCall, name, opening);
  }

  void step_in_call(Lookahead& text) {
    const std::string_view start = text.rest();
    const std::string json = call_->step(text);
    if (text.starved()) return;
    write_call(Kind::kArguments, json, start.substr(0, start.size() - text.rest().size()));
    if (call_->done()) call_.reset();
  }

  void write_call(Kind kind, std::string_view text, std::string_view markup) {
    if (call_is_text_) return write(markup);
    add(thinking_ ? draft_ : deltas_, kind, text);
    if (thinking_) draft_text_ += markup;
  }

  /// Calls inside the thinking are meant if the reply ends with them: the model forgot </think>.
  /// If anything else follows, they were a part of the thinking.
  void settle_draft(bool meant) {
    if (draft_.empty()) return;
    const std::vector<Delta> calls = std::exchange(draft_, {});
    const std::string text = std::exchange(draft_text_, {});
    if (!meant) return write(text);
    end_thinking();
    deltas_.append_range(calls);
  }

  /// Thinking or answer, less the white space that only sets it off from a tag before it.
  void write(std::string_view text) {
    if (after_tag_) {
      text.remove_prefix(std::min(text.find_first_not_of("\r\n"), text.size()));
      after_tag_ = text.empty();
    }
    answering_ |= !thinking_ && !text.empty();
    thinking_ ? pass_on(text) : pass_on(stops_.push(text));
  }

  /// Holds back white space at the end, which a tag after it would remove.
  void pass_on(std::string_view text) {
    const size_t end = text.find_last_not_of(kWhiteSpace) + 1;
    if (end > 0) {
      space_ += text.substr(0, end);
      add(deltas_, thinking_ ? Kind::kThinking : Kind::kAnswer, std::exchange(space_, {}));
    }
    space_ += text.substr(end);
  }

  ReplyFormat format_;
  Utf8Stream utf8_;
  StopFilter stops_;
  std::string pending_;           ///< Input that cannot be judged yet
  std::optional<char> previous_;  ///< The byte before it
  std::string space_;
  std::vector<Delta> deltas_;

  bool thinking_;
  bool thought_;  ///< The reply is thinking or has been
  bool after_tag_;
  bool answering_ = false;

  std::optional<CallParser> call_;
  bool call_is_text_ = false;  ///< It names a tool that was not offered
  std::vector<std::string> rejected_calls_;
  std::vector<Delta> draft_;  ///< The calls that the thinking so far ends with
  std::string draft_text_;
};

ReplyParser::ReplyParser(ReplyFormat format) : state_(std::make_unique<State>(std::move(format))) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

std::vector<Delta> ReplyParser::push(std::string_view piece) { return state_->push(piece); }

std::vector<Delta> ReplyParser::finish(bool cut_off) { return state_->finish(cut_off); }

bool ReplyParser::thinking() const { return state_->thinking(); }

bool ReplyParser::may_be_cut() const { return state_->may_be_cut(); }

const std::string* ReplyParser::stopped_by() const { return state_->stopped_by(); }

const std::vector<std::string>& ReplyParser::rejected_calls() const {
  return state_->rejected_calls();
}

}  // namespace lode
