#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace lode {

/// A value in one of a checkpoint's JSON files. A missing or null value is false. Reading one, or
/// reading a value as another kind, is an InputError that names the file and the key.
class Settings {
 public:
  /// False if there is no such file.
  static Settings read(const std::filesystem::path& path);

  explicit operator bool() const { return value_ != nullptr; }
  Settings operator[](const std::string& key) const;
  /// This value if it is there, else the other.
  Settings operator|(const Settings& other) const { return *this ? *this : other; }

  bool is_text() const;
  [[gnu::no_dangling]] const std::string& text() const;
  double real() const;
  /// A whole number up to 2²⁴, so that the product of two cannot overflow.
  int64_t count(int64_t least = 1) const;
  /// A missing value is false.
  bool is_true() const;

  /// Of an array. A missing value has none, and any other is its own only item.
  std::vector<Settings> items() const;
  /// Of an object. A missing value has none.
  std::vector<std::pair<std::string, Settings>> members() const;

  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  struct Document;

  Settings(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string key);

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string key_;
};

}  // namespace lode
