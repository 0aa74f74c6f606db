#include "hub/settings.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/file.hpp"

namespace lode {

struct Settings::Document {
  std::filesystem::path path;
  nlohmann::json root;
};

Settings::Settings(std::shared_ptr<const Document> document, const nlohmann::json* value,
                   std::string key)
    : document_(std::move(document)),
      value_(value != nullptr && !value->is_null() ? value : nullptr),
      key_(std::move(key)) {}

Settings Settings::read(const std::filesystem::path& path) {
  const auto document = std::make_shared<Document>();
  document->path = path;
  try {
    std::error_code ignored;
    if (exists(path, ignored)) document->root = nlohmann::json::parse(read_file(path));
  } catch (const nlohmann::json::exception& error) {
    reject("{} is not valid JSON: {}. Download it again", path.string(), error.what());
  }
  return {document, &document->root, "the file"};
}

Settings Settings::operator[](const std::string& key) const {
  return {document_, *this && value_->contains(key) ? &value_->at(key) : nullptr, key};
}

bool Settings::is_text() const { return *this && value_->is_string(); }

const std::string& Settings::text() const {
  if (!is_text()) refuse("a string");
  return value_->get_ref<const std::string&>();
}

double Settings::real() const {
  if (!*this || !value_->is_number()) refuse("a number");
  return *value_;
}

int64_t Settings::count(int64_t least) const {
  constexpr int64_t kMost = 1 << 24;
  const int64_t number = *this && value_->is_number_integer() ? value_->get<int64_t>() : -1;
  if (number < least || number > kMost) {
    refuse(fmt::format("a whole number from {} to {}", least, kMost));
  }
  return number;
}

bool Settings::is_true() const {
  if (*this && !value_->is_boolean()) refuse("true or false");
  return *this && value_->get<bool>();
}

std::vector<Settings> Settings::items() const {
  if (!*this) return {};
  if (!value_->is_array()) return {*this};
  std::vector<Settings> all;
  for (const nlohmann::json& item : *value_) all.push_back({document_, &item, key_});
  return all;
}

std::vector<std::pair<std::string, Settings>> Settings::members() const {
  if (!*this) return {};
  if (!value_->is_object()) refuse("an object");
  std::vector<std::pair<std::string, Settings>> all;
  for (const auto& [key, member] : value_->get_ref<const nlohmann::json::object_t&>()) {
    all.emplace_back(key, Settings(document_, &member, key));
  }
  return all;
}

void Settings::refuse(std::string_view expected) const {
  if (document_->root.is_null()) {
    reject("{} is missing: download the whole checkpoint into the folder",
           document_->path.string());
  }
  std::string found = "nothing";
  if (*this)
    found = value_->is_primitive() ? value_->dump() : fmt::format("an {}", value_->type_name());
  reject("{}: expected {} to be {}, found {}", document_->path.string(), key_, expected, found);
}

}  // namespace lode
