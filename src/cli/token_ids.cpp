#include "cli/token_ids.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/error.hpp"
#include "base/file.hpp"
#include "text/utf8.hpp"

namespace lode::cli {

std::string read_text(const std::filesystem::path& path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text = read_file(path);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

std::vector<Token> read_ids(const std::filesystem::path& path) {
  constexpr size_t kShownBytes = 24;
  std::vector<Token> ids;
  std::istringstream text(read_text(path));
  for (std::string word; text >> word;) {
    const char* end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data(), end, ids.emplace_back());
    if (error != std::errc() || stop != end) {
      reject("{} should be UTF-8 text with token ids separated by white space, but word {} is '{}'",
             path.string(), ids.size(),
             repair_utf8(word.substr(0, std::min(kShownBytes, word.find('\0')))));
    }
  }
  if (ids.empty()) reject("{} should hold token ids, but is empty", path.string());
  return ids;
}

std::string format_ids(std::span<const Token> ids) {
  std::string line;
  for (const Token id : ids) line += (line.empty() ? "" : " ") + std::to_string(id);
  return line + "\n";
}

}  // namespace lode::cli
