#include "model/neighbours.hpp"

#include <algorithm>

namespace lode {

namespace fs = std::filesystem;

std::vector<fs::path> files_named(std::string_view prefix,
                                  std::initializer_list<fs::path> folders) {
  std::vector<std::pair<uintmax_t, fs::path>> found;
  std::error_code unreadable;
  for (const fs::path& place : folders) {
    for (const fs::directory_entry& entry : fs::directory_iterator(place, unreadable)) {
      const std::string name = entry.path().filename().string();
      if (name.starts_with(prefix) && name.ends_with(".gguf")) {
        found.emplace_back(entry.file_size(unreadable), entry.path());
      }
    }
  }
  std::ranges::sort(found);
  std::vector<fs::path> paths;
  paths.reserve(found.size());
  for (auto& [size, path] : found) paths.push_back(std::move(path));
  return paths;
}

}  // namespace lode
