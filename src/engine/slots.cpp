#include "engine/slots.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "engine/errors.hpp"

namespace lode {
namespace {

/// How much of `prompt` a sequence has read already. Recurrent state cannot be cut back, so that
/// is all it has read or nothing; and the last token must be read again to get logits.
int reusable_prefix(const Sequence& sequence, std::span<const Token> prompt) {
  const auto read = std::span(sequence.tokens).first(sequence.position);
  const bool extends =
      read.size() < prompt.size() && std::ranges::equal(read, prompt.first(read.size()));
  return extends && tells_images_apart(read) ? sequence.position : 0;
}

std::span<const std::shared_ptr<Record>> pages_of(const CacheMatch& match) {
  return std::span(match.checkpoint->pages).first(ceil_div(match.position, kPageSize));
}

void log_miss(std::span<const Token> prompt, const Timings& timings, Token turn_start) {
  const auto message = std::ranges::count(prompt.first(*timings.differs_at), turn_start);
  log_info("The prompt leaves the nearest cached one at token {} of {}{}; resuming at {}",
           *timings.differs_at, prompt.size(),
           message > 0 ? fmt::format(", in message {}", message) : "", timings.cached_tokens);
}

/// For work that no request depends on.
template <class Work>
void try_to_keep(Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    log_warning("a conversation was not kept: {}", error.what());
  }
}

}  // namespace

Slots::Slots(Runner& runner, ConversationCache* cache)
    : runner_(runner),
      cache_(cache),
      map_(runner.backend().state_map()),
      slots_(runner.plan().capacity.slots),
      ledger_(runner.plan().capacity.slots, runner.plan().capacity.pages) {
  for (int slot = 0; slot < std::ssize(slots_); ++slot) free_.push_back(slot);
}

PageLedger::Claim Slots::claim_of(const Request& request) const {
  const int context = runner_.plan().context;
  const auto prompt = static_cast<int>(request.prompt.size());
  const int answer = request.max_tokens > 0 ? std::min(request.max_tokens, context) : context;
  return {.granted = pages_for(prompt),
          .most = pages_for(std::min(prompt + answer + kMaxWindow, context))};
}

bool Slots::has_room_for(const Request& request) const {
  return !free_.empty() && ledger_.admits(claim_of(request));
}

bool Slots::may_decode(int slot) {
  return ledger_.grant(slot, pages_for(runner_.sequence(slot).position + kMaxWindow));
}

int Slots::acquire(const Request& request, Timings& timings) {
  const std::vector<Token>& prompt = request.prompt;
  const int slot = request.reuse_prefix ? resume(prompt, timings) : start_afresh();
  Sequence& sequence = runner_.sequence(slot);
  sequence.tokens = prompt;
  sequence.images = request.images;
  runner_.trim(slot);
  timings.cached_tokens = sequence.position;

  Slot& own = slots_[slot];
  own.keeps = cache_ != nullptr && request.reuse_prefix && request.checkpoints;
  own.is_new_turn = request.answered == 0;
  own.label = request.label;
  own.resumed_at = sequence.position;
  own.marks.clear();
  if (own.keeps && !cache_->rewinds()) {
    const std::vector<Mark> marks = choose_marks(
        request, sequence.position, timings.differs_at.value_or(0), cache_->turn_start());
    own.marks.assign(marks.begin(), marks.end());
  }
  if (timings.differs_at) log_miss(prompt, timings, cache_->turn_start());
  std::erase(free_, slot);
  ledger_.open(slot, claim_of(request));
  return slot;
}

int Slots::resume(std::span<const Token> prompt, Timings& timings) {
  const auto read = [&](int slot) { return reusable_prefix(runner_.sequence(slot), prompt); };
  while (true) {
    const int live = *std::ranges::max_element(free_, {}, read);
    const CacheMatch match = cache_ != nullptr ? cache_->find(prompt) : CacheMatch{};
    timings.differs_at = match.differs_at >= read(live) ? match.differs_at : std::nullopt;
    if (read(live) == 0 && match.position == 0) return start_afresh();
    if (read(live) >= match.position) {
      if (read(live) == match.position) slots_[live].source = match.checkpoint;
      return live;
    }
    try {
      const int slot = slot_for(match);
      restore(slot, match);
      return slot;
    } catch (const LostRecordError& error) {
      log_warning("cannot resume a conversation at token {}: {}", match.position, error.what());
      cache_->discard(match.checkpoint);
    }
  }
}

size_t Slots::pages_in_place(int slot, const CacheMatch& match) const {
  const auto wanted = pages_of(match);
  const auto held = [](const std::weak_ptr<Record>& page) { return page.lock(); };
  return std::ranges::mismatch(wanted, slots_[slot].pages, {}, {}, held).in1 - wanted.begin();
}

/// The slot that has the most of the pages, unless most of what it holds would be displaced.
int Slots::slot_for(const CacheMatch& match) const {
  return *std::ranges::max_element(free_, {}, [&](int slot) {
    const size_t in_place = pages_in_place(slot, match);
    return 2 * in_place >= slots_[slot].pages.size() ? in_place : 0;
  });
}

void Slots::restore(int slot, const CacheMatch& match) {
  const auto wanted = pages_of(match);
  const size_t in_place = pages_in_place(slot, match);
  const size_t full = match.position / kPageSize;
  for (int other = 0; other < std::ssize(slots_); ++other) {
    const size_t held = pages_in_place(other, match);
    for (size_t index = in_place; index < held; ++index) copy_page(other, index);
  }
  vacate(slot, std::min(in_place, full));

  Sequence& sequence = runner_.sequence(slot);
  sequence.position = 0;  // which it stays at if a record cannot be read
  cover(slot, match.position);
  const auto missing = wanted.subspan(in_place);
  cache_->read(match.checkpoint->state, missing, [&](size_t index, const std::byte* from) {
    if (index == missing.size()) return map_.slots.load(slot, from);
    map_.pages.load(sequence.pages[in_place + index], from);
  });
  sequence.position = match.position;

  Slot& own = slots_[slot];
  own.pages.assign(wanted.begin(), wanted.begin() + static_cast<ptrdiff_t>(full));
  own.covered = match.position;
  own.source = match.checkpoint;
}

int Slots::start_afresh() {
  const int slot = free_.front();
  clear(slot);
  return slot;
}

void Slots::clear(int slot) {
  vacate(slot, 0);
  runner_.restart(slot);
}

void Slots::cover(int slot, int positions) {
  const auto missing = ceil_div(positions, kPageSize) - std::ssize(runner_.sequence(slot).pages);
  for (const int other : free_) {
    // A conversation that the cache can bring back is not worth sending a live one to far pages.
    const int at_hand = cache_ != nullptr ? runner_.free_near_pages() : runner_.free_pages();
    if (missing > at_hand && other != slot) clear(other);
  }
  runner_.cover(slot, positions);
}

void Slots::before_pass(std::span<const Rows> pass) {
  for (const Rows& rows : pass)
    cover(rows.slot, rows.end(runner_.sequence(rows.slot)) + kMaxWindow);
}

Rows Slots::prompt_rows(int slot) const {
  const Sequence& sequence = runner_.sequence(slot);
  const std::deque<Mark>& marks = slots_[slot].marks;
  const int rows = runner_.span_rows(sequence);
  return {slot, marks.empty() ? rows : std::min(rows, marks.front().position - sequence.position)};
}

void Slots::after_prompt_pass(int slot, bool was_sweep) {
  const Sequence& sequence = runner_.sequence(slot);
  std::deque<Mark>& marks = slots_[slot].marks;
  if (!marks.empty() && marks.front().position == sequence.position) {
    take_checkpoint(slot, marks.front());
    marks.pop_front();
  } else if (was_sweep && slots_[slot].keeps) {
    take_checkpoint(slot, {sequence.position});
  }
}

void Slots::mark_answer(int slot, int position) {
  Slot& own = slots_[slot];
  if (!own.keeps || cache_->rewinds()) return;
  try_to_keep([&] {
    const auto earlier = std::exchange(own.in_answer, take_checkpoint(slot, {position})).lock();
    if (earlier) cache_->discard(earlier);
  });
}

std::weak_ptr<StateCheckpoint> Slots::secure_source(int slot) {
  const Slot& own = slots_[slot];
  const std::shared_ptr<StateCheckpoint> source = own.source.lock();
  if (!source || !own.keeps || !own.is_new_turn || !cache_->can_store(source->pages.size()))
    return {};
  const size_t count = std::min(own.pages.size(), source->pages.size());
  for (size_t index = 0; index < count; ++index) copy_page(slot, index);
  return source;
}

void Slots::release(int slot, SlotOutcome outcome) {
  free_.push_back(slot);
  Slot& own = slots_[slot];
  Sequence& sequence = runner_.sequence(slot);
  const std::shared_ptr<StateCheckpoint> source = std::exchange(own.source, {}).lock();
  const std::shared_ptr<StateCheckpoint> in_answer = std::exchange(own.in_answer, {}).lock();
  ledger_.close(slot);
  sequence.images.clear();
  if (outcome >= SlotOutcome::kAborted) sequence.position = 0;
  if (!own.keeps) return;

  try_to_keep([&] {
    if (outcome == SlotOutcome::kAborted) {
      return cache_->discard_along(sequence.tokens, own.resumed_at + 1);
    }
    if (outcome == SlotOutcome::kFailed) {
      if (source) cache_->discard(source);
      return cache_->discard_along(sequence.tokens, own.resumed_at);
    }
    const bool exact = outcome != SlotOutcome::kCut || cache_->rewinds();
    if (exact && sequence.position > own.resumed_at) take_checkpoint(slot, {sequence.position});
    if (in_answer && outcome == SlotOutcome::kComplete) cache_->discard(in_answer);
    if (outcome != SlotOutcome::kUnread)
      cache_->confirm(sequence.tokens, own.resumed_at, own.label);
  });
}

std::shared_ptr<StateCheckpoint> Slots::take_checkpoint(int slot, Mark mark) {
  const Sequence& sequence = runner_.sequence(slot);
  Slot& own = slots_[slot];
  is_tidy_ = false;
  own.covered = mark.position;
  own.pages.resize(ceil_div(own.covered, kPageSize));
  RecordList pages;
  for (std::weak_ptr<Record>& page : own.pages) {
    std::shared_ptr<Record> record = page.lock();
    page = pages.emplace_back(record ? std::move(record) : std::make_shared<Record>());
  }
  return cache_->add(std::span(sequence.tokens).first(own.covered), mark.anchor, std::move(pages),
                     [&](std::byte* to) { map_.slots.save(slot, to); });
}

/// Copies a page that the cache needs and that is only on the device. False if it is not such.
bool Slots::copy_page(int slot, size_t index) {
  Slot& own = slots_[slot];
  const std::shared_ptr<Record> record = own.pages[index].lock();
  if (!record || cache_->has_copy(*record)) return false;

  const int page = runner_.sequence(slot).pages[index];
  bool copied = false;
  try_to_keep([&] {
    copied = cache_->copy_page(*record, [&](std::byte* to) { map_.pages.save(page, to); });
  });
  if (!copied || std::cmp_greater_equal(index, own.covered / kPageSize)) own.pages[index].reset();
  return true;
}

/// Makes the slot's pages from `first_page` on free to be overwritten.
void Slots::vacate(int slot, size_t first_page) {
  auto& pages = slots_[slot].pages;
  for (size_t index = first_page; index < pages.size(); ++index) {
    if (cache_->can_hold(pages.size())) copy_page(slot, index);
  }
  pages.resize(std::min(first_page, pages.size()));
}

bool Slots::tidy() {
  for (int slot = 0; !is_tidy_ && slot < std::ssize(slots_); ++slot) {
    const size_t count = slots_[slot].pages.size();
    for (size_t index = 0; index < count && cache_->can_store(count); ++index) {
      if (copy_page(slot, index)) return true;
    }
  }
  is_tidy_ = true;
  return false;
}

void Slots::evacuate() {
  for (const int slot : free_) vacate(slot, 0);
}

}  // namespace lode
