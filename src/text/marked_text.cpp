#include "text/marked_text.hpp"

#include <algorithm>

namespace lode {

MarkedText MarkedText::foreign(std::string text) {
  MarkedText marked(std::move(text));
  if (marked.size() > 0) marked.foreign_.push_back({0, marked.size()});
  return marked;
}

MarkedText MarkedText::derive(std::string text) const {
  return foreign_.empty() ? MarkedText(std::move(text)) : foreign(std::move(text));
}

MarkedText MarkedText::slice(size_t begin, size_t end) const {
  if (begin >= end) return {};
  MarkedText part(text_.substr(begin, end - begin));
  auto range = std::ranges::upper_bound(foreign_, begin, {}, &Range::end);
  for (; range != foreign_.end() && range->begin < end; ++range) {
    part.foreign_.push_back(
        {std::max(range->begin, begin) - begin, std::min(range->end, end) - begin});
  }
  return part;
}

MarkedText& MarkedText::operator+=(const MarkedText& other) {
  for (const Range& range : other.foreign_) {
    if (!foreign_.empty() && foreign_.back().end == size() + range.begin) {
      foreign_.back().end = size() + range.end;
    } else {
      foreign_.push_back({size() + range.begin, size() + range.end});
    }
  }
  return *this += other.text_;
}

MarkedText& MarkedText::operator+=(std::string_view trusted) {
  text_ += trusted;
  return *this;
}

}  // namespace lode
