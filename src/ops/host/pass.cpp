#include "ops/host/pass.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"

namespace lode::host {

Pass::Pass(const Shape& shape, const Capacity& capacity)
    : vocabulary_(shape.vocabulary), capacity_(capacity) {}

void Pass::check(const Span& span) const {
  if (span.slot < 0 || span.slot >= capacity_.slots) {
    fail("a span names slot {}, but there are {}", span.slot, capacity_.slots);
  }
  if (span.start < 0 || span.count < 1 || (path_ == Path::kDecode && span.count > kMaxWindow)) {
    fail("a pass cannot take a span of {} rows at position {}", span.count, span.start);
  }
  const auto needed = static_cast<size_t>(ceil_div(span.start + span.count, kPageSize));
  const auto exists = [&](int32_t page) { return page >= 0 && page < capacity_.pages; };
  if (span.pages.size() < needed || !std::ranges::all_of(span.pages.first(needed), exists)) {
    fail("a span reaches position {}, but its pages do not", span.start + span.count - 1);
  }
}

void Pass::begin(const Batch& batch) {
  int rows = 0;
  for (const Span& span : batch.spans) rows += span.count;
  if (rows < 1 || rows != batch.rows() || rows > capacity_.rows) {
    fail("a batch has {} rows and {} tokens, and a pass takes 1 to {}", rows, batch.rows(),
         capacity_.rows);
  }
  const auto known = [&](Token token) {
    if (token < 0 || token >= vocabulary_) {
      reject("token id {} is out of range: the model has ids 0 to {}", token, vocabulary_ - 1);
    }
    return token;
  };

  path_ = batch.path;
  spans_.clear();
  rows_.clear();
  for (const Span& span : batch.spans) {
    check(span);
    const auto index = static_cast<int>(spans_.size());
    spans_.push_back({span, size(), size() + span.count - 1, {}});
    for (int i = 0; i < span.count; ++i) {
      const Token token = known(batch.tokens[rows_.size()]);
      if (i > 0) rows_.back().next = token;
      rows_.push_back({index, span.start + i, token});
    }
    if (span.following != kNoToken) rows_.back().next = known(span.following);
  }
}

std::vector<int> Pass::head_rows(HeadRows which) const {
  std::vector<int> rows;
  if (which == HeadRows::kAll) {
    rows.resize(rows_.size());
    std::ranges::iota(rows, 0);
  } else {
    for (const PlacedSpan& span : spans_) rows.push_back(span.last);
  }
  return rows;
}

void Pass::accept(std::span<const int> rows, std::span<const Token> picks) {
  for (size_t i = 0; i < rows.size(); ++i) {
    if (picks[i] != kNoToken) rows_[static_cast<size_t>(rows[i])].next = picks[i];
  }
  if (rows.size() < rows_.size()) return;
  for (PlacedSpan& span : spans_) {
    span.last = span.first;
    while (span.last + 1 < span.first + span.count &&
           row(span.last + 1).token == picks[static_cast<size_t>(span.last)]) {
      ++span.last;
    }
  }
}

void Pass::propose(int span, int step, Proposal proposal) {
  std::vector<Proposal>& proposals = spans_[static_cast<size_t>(span)].proposals;
  proposals.resize(static_cast<size_t>(step));
  proposals.push_back(proposal);
}

void Pass::follow() {
  path_ = Path::kDecode;
  std::vector<Row> followers;
  for (PlacedSpan& span : spans_) {
    if (span.proposals.empty()) fail("follow needs a proposal for each span");
    const Row& last = row(span.last);
    span.start = last.position + 1;
    span.count = 1;
    span.first = span.last = last.span;
    check(span);
    followers.push_back(
        {last.span, span.start, last.next, std::max(span.proposals.back().token, 0)});
  }
  rows_ = std::move(followers);
}

}  // namespace lode::host
