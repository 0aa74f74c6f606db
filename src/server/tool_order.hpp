// Keeps each set of tools in the order in which it was first seen.
#pragma once

#include <list>
#include <mutex>
#include <string>
#include <vector>

#include "text/chat.hpp"

namespace lode {

/// Clients shuffle their tools between requests. The tools come first in a prompt, so that would
/// cost the whole cached conversation. Any number of threads may share one.
class ToolOrder {
 public:
  void restore(std::vector<Tool>& tools);

 private:
  std::mutex mutex_;
  std::list<std::vector<std::string>> orders_;  ///< Names; the last used comes first
};

}  // namespace lode
