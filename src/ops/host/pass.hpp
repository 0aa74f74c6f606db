// The rows of a pass: where each stands, and which tokens were picked and drafted for it.
#pragma once

#include <span>
#include <vector>

#include "ops/backend.hpp"

namespace lode::host {

struct Row {
  int span = 0;
  int position = 0;
  Token token = 0;
  Token next = 0;  // what Ops::join embeds
};

/// A span, and its place in the pass.
struct PlacedSpan : Span {
  int first = 0;  // its first row
  int last = 0;   // its row for HeadRows::kLast
  std::vector<Proposal> proposals;

  int end() const { return start + count; }
  Place place(int position) const { return place_of(position, images); }
  int page_of(int position) const { return pages[static_cast<size_t>(position / kPageSize)]; }
};

class Pass {
 public:
  Pass(const Shape& shape, const Capacity& capacity);

  /// Refuses a batch that would reach outside the backend's memory.
  void begin(const Batch& batch);

  Path path() const { return path_; }
  int size() const { return static_cast<int>(rows_.size()); }
  const Row& row(int index) const { return rows_[static_cast<size_t>(index)]; }
  std::span<const PlacedSpan> spans() const { return spans_; }
  const PlacedSpan& span(int index) const { return spans_[static_cast<size_t>(index)]; }
  const PlacedSpan& span_of(int index) const { return span(row(index).span); }

  std::vector<int> head_rows(HeadRows which) const;
  /// Records the picks for some rows, and how far they confirm each span.
  void accept(std::span<const int> rows, std::span<const Token> picks);
  void propose(int span, int step, Proposal proposal);
  /// Shrinks each span to the position after its row `last`.
  void follow();

 private:
  void check(const Span& span) const;

  int vocabulary_;
  Capacity capacity_;
  Path path_ = Path::kDecode;
  std::vector<PlacedSpan> spans_;
  std::vector<Row> rows_;
};

}  // namespace lode::host
