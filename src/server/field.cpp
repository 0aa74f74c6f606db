#include "server/field.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "server/errors.hpp"

namespace lode {

Field::Field(const Json* json, std::string path)
    : json_(json && !json->is_null() ? json : nullptr), path_(std::move(path)) {}

bool Field::is_text() const { return json_ && json_->is_string(); }

bool Field::is_list() const { return json_ && json_->is_array(); }

bool Field::is_object() const { return json_ && json_->is_object(); }

bool Field::is_false() const { return json_ && json_->is_boolean() && !json_->get<bool>(); }

Field Field::operator[](std::string_view key) const {
  std::string path = fmt::format("{}{}{:.80}", path_, path_.empty() ? "" : ".", key);
  if (!json_) return {nullptr, std::move(path)};
  const auto found = object().find(std::string(key));
  return {found == json_->end() ? nullptr : &*found, std::move(path)};
}

Field Field::any_of(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (Field field = (*this)[key]) return field;
  }
  return (*this)[*keys.begin()];
}

/// Of a list.
size_t Field::size() const {
  if (json_ && !is_list()) mismatch("a list");
  return json_ ? json_->size() : 0;
}

Field Field::item(size_t index) const {
  return {index < size() ? &(*json_)[index] : nullptr, fmt::format("{}[{}]", path_, index)};
}

std::vector<Field> Field::items() const {
  std::vector<Field> items;
  items.reserve(size());
  while (items.size() < size()) items.push_back(item(items.size()));
  return items;
}

std::vector<int32_t> Field::integers(int32_t low, int32_t high) const {
  std::vector<int32_t> values(size());
  for (size_t i = 0; i < values.size(); ++i) {
    const Json& value = (*json_)[i];
    const double real = value.is_number_integer() ? value.get<double>() : NAN;
    values[i] = real >= low && real <= high ? static_cast<int32_t>(real)
                                            : static_cast<int32_t>(item(i).integer(low, high));
  }
  return values;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  std::vector<std::pair<std::string, Field>> members;
  if (!json_) return members;
  for (const auto& member : object().items())
    members.emplace_back(member.key(), (*this)[member.key()]);
  return members;
}

const std::string& Field::text() const {
  if (!is_text()) mismatch("a string");
  return json_->get_ref<const std::string&>();
}

std::string Field::text_or(std::string_view fallback) const {
  return json_ ? text() : std::string(fallback);
}

bool Field::flag_or(bool fallback) const {
  if (json_ && !json_->is_boolean()) mismatch("true or false");
  return json_ ? json_->get<bool>() : fallback;
}

double Field::number(double low, double high) const {
  if (!json_ || !json_->is_number() || json_->get<double>() < low || json_->get<double>() > high) {
    mismatch(fmt::format("a number from {} to {}", low, high));
  }
  return json_->get<double>();
}

int64_t Field::integer(int64_t low, int64_t high) const {
  // Some clients write every number with a fraction, as in 20.0.
  const double real = json_ && json_->is_number() ? json_->get<double>() : NAN;
  const bool whole =
      real == std::trunc(real) && (json_->is_number_integer() || std::abs(real) < 0x1p63);
  if (!whole || real < static_cast<double>(low) || real > static_cast<double>(high)) {
    mismatch(fmt::format("an integer from {} to {}", low, high));
  }
  return json_->get<int64_t>();
}

const Json& Field::object() const {
  if (!is_object()) mismatch("an object");
  return *json_;
}

void Field::forbid(std::string_view neutral) const {
  if (!json_ || *json_ == parse_json(neutral, path_)) return;
  unsupported("this field", neutral == "null" ? "leave it out"
                                              : fmt::format("leave it out, or send {}", neutral));
}

void Field::mismatch(std::string_view expected) const {
  const std::string found = json_ ? dump_json(*json_) : "nothing";
  throw HttpError(400,
                  fmt::format("{}: expected {}, found {:.80}",
                              path_.empty() ? "the request's body" : path_, expected, found),
                  "invalid_value", path_);
}

void Field::unsupported(std::string_view what, std::string_view mend) const {
  throw HttpError(400, fmt::format("{}: Lode does not support {}; {}", path_, what, mend),
                  "unsupported_parameter", path_);
}

}  // namespace lode
