#include "text/json.hpp"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.hpp"

namespace lode {
namespace {

void check_limits(std::string_view text, std::string_view what) {
  std::vector<size_t> keys{0};  // Of each open object or array
  size_t commas = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      if (keys.size() > kMaxJsonDepth) {
        reject("{}: expected JSON at most {} levels deep, found more at byte {}", what,
               kMaxJsonDepth, i);
      }
      keys.push_back(0);
    } else if ((c == '}' || c == ']') && keys.size() > 1) {
      keys.pop_back();
    } else if (c == ',' && ++commas >= kMaxJsonValues) {
      reject("{}: expected at most {} values, found more at byte {}", what, kMaxJsonValues, i);
    } else if (c == ':' && ++keys.back() > kMaxJsonKeys) {
      reject("{}: expected at most {} keys in an object, found more at byte {}", what, kMaxJsonKeys,
             i);
    }
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view what) {
  check_limits(text, what);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);  // The name of the exception
    reject("{}: expected JSON, found this: {:.200}", what,
           cause.substr(0, cause.find("; last read")));
  }
}

std::string dump_json(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string escape_json(std::string_view text) {
  constexpr std::string_view kNamed = "\"\\\b\f\n\r\t";
  constexpr std::string_view kNames = "\"\\bfnrt";
  std::string escaped;
  for (const char c : text) {
    if (static_cast<uint8_t>(c) >= ' ' && c != '"' && c != '\\') {
      escaped += c;
    } else if (const size_t i = kNamed.find(c); i != std::string_view::npos) {
      escaped += {'\\', kNames[i]};
    } else {
      escaped += fmt::format("\\u{:04x}", static_cast<int>(c));
    }
  }
  return escaped;
}

}  // namespace lode
