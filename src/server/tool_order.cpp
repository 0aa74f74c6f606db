#include "server/tool_order.hpp"

#include <algorithm>
#include <map>

namespace lode {

void ToolOrder::restore(std::vector<Tool>& tools) {
  constexpr size_t kMostSets = 64;
  std::vector<std::string> names;
  std::map<std::string, Tool> by_name;  // Of two with one name, the first counts
  for (Tool& tool : tools) {
    std::string name = tool.name;
    if (by_name.try_emplace(name, std::move(tool)).second) names.push_back(std::move(name));
  }

  const std::scoped_lock lock(mutex_);
  const auto known = std::ranges::find_if(orders_, [&](const std::vector<std::string>& order) {
    return order.size() == names.size() &&
           std::ranges::all_of(order, [&](const auto& name) { return by_name.contains(name); });
  });
  if (known == orders_.end()) {
    orders_.push_front(std::move(names));
    if (orders_.size() > kMostSets) orders_.pop_back();
  } else {
    orders_.splice(orders_.begin(), orders_, known);
  }
  tools.clear();
  for (const std::string& name : orders_.front()) tools.push_back(std::move(by_name[name]));
}

}  // namespace lode
