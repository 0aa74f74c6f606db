#include "text/stop_filter.hpp"

#include <algorithm>
#include <functional>

namespace lode {

StopFilter::StopFilter(std::vector<std::string> stops) : stops_(std::move(stops)) {
  std::erase(stops_, "");
  std::ranges::sort(stops_, std::greater(), [](const std::string& stop) { return stop.size(); });
}

std::string StopFilter::push(std::string_view text) {
  if (found()) return "";
  for (const char next : text) {
    held_ += next;
    const auto ends_here = [&](const std::string& stop) { return held_.ends_with(stop); };
    found_ = std::ranges::find_if(stops_, ends_here) - stops_.begin();
    if (!found()) continue;
    held_.resize(held_.size() - found()->size());
    return flush();
  }

  const auto may_start_stop = [&](std::string_view tail) {
    return std::ranges::any_of(stops_, [&](const auto& stop) { return stop.starts_with(tail); });
  };
  size_t safe = 0;
  while (safe < held_.size() && !may_start_stop(std::string_view(held_).substr(safe))) ++safe;
  std::string passed = held_.substr(0, safe);
  held_.erase(0, safe);
  return passed;
}

}  // namespace lode
