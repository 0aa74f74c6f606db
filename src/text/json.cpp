#include "text/json.hpp"

#include <nlohmann/json.hpp>
#include <span>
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

/// Builds each object when its size is known. The library's own parser lets one grow, which copies
/// all that it holds every time, since its keys are constant and so cannot be moved.
class Builder {
 public:
  explicit Builder(std::string_view what) : what_(what) {}

  Json take() { return std::move(values_.back()); }

  // What Json::sax_parse calls.
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& text) { return add(std::move(text)); }
  bool key(std::string& text) { return string(text); }
  static bool binary(Json::binary_t& /*bytes*/) { return false; }
  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }

  bool end_array() {
    const auto items = opened();
    return close(Json::array_t(std::move_iterator(items.begin()), std::move_iterator(items.end())));
  }

  bool end_object() {
    const auto items = opened();
    Json::object_t object;
    object.reserve(items.size() / 2);
    for (size_t i = 0; i < items.size(); i += 2) {
      object[items[i].get_ref<const std::string&>()] = std::move(items[i + 1]);
    }
    return close(std::move(object));
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& error) const {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);  // The name of the exception
    reject("{}: expected JSON, found this: {:.200}", what_,
           cause.substr(0, cause.find("; last read")));
  }

 private:
  bool add(auto&& value) {
    values_.emplace_back(std::forward<decltype(value)>(value));
    return true;
  }

  bool open() {
    starts_.push_back(values_.size());
    return true;
  }

  std::span<Json> opened() { return std::span(values_).subspan(starts_.back()); }

  bool close(Json container) {
    values_.resize(starts_.back());
    starts_.pop_back();
    return add(std::move(container));
  }

  std::string_view what_;
  std::vector<Json> values_;    ///< The keys and values of all open containers
  std::vector<size_t> starts_;  ///< Of each container among those
};

}  // namespace

Json parse_json(std::string_view text, std::string_view what) {
  check_limits(text, what);
  Builder builder(what);
  Json::sax_parse(text, &builder);
  return builder.take();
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
