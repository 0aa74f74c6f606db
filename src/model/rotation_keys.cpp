#include "model/rotation_keys.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "ops/rotation.hpp"

namespace lode {
namespace {

constexpr std::string_view kPrefix = "prism.hadamard.";
constexpr std::array<std::string_view, 8> kKnown = {"version",     "block_size",  "transform",
                                                    "axis",        "sign_mode",   "sign_widths",
                                                    "sign_values", "weight_names"};
constexpr std::string_view kMend = "the file is damaged, so download it again";

std::string key(std::string_view name) { return fmt::format("{}{}", kPrefix, name); }

template <class Value>
void require(std::string_view name, const Value& supported, const Value& found) {
  if (found == supported) return;
  reject("Lode computes only rotations whose {} is {}, but here it is {}: use another model",
         key(name), supported, found);
}

/// False if there are none.
bool check_settings(const Metadata& metadata) {
  bool any = false;
  for (const auto& [name, value] : metadata.entries()) {
    if (!name.starts_with(kPrefix)) continue;
    any = true;
    if (!std::ranges::contains(kKnown, name.substr(kPrefix.size()))) {
      reject("Lode has no use for the key {}, and would rotate wrongly: use another model",
             quote(name));
    }
  }
  if (!any) return false;
  const auto require_text = [&](std::string_view name, std::string_view supported) {
    require(name, quote(supported), quote(metadata.string(key(name))));
  };
  require<int64_t>("version", 1, metadata.integer(key("version")));
  require<int64_t>("block_size", kRotationRun, metadata.integer(key("block_size")));
  require_text("transform", "normalized-sylvester-walsh-hadamard");
  require_text("axis", "input-last-dimension");
  if (metadata.string(key("sign_mode")) != "identity") require_text("sign_mode", "explicit");
  return true;
}

}  // namespace

RotationKeys::RotationKeys(const Gguf& file) {
  const Metadata& metadata = file.metadata();
  if (!check_settings(metadata)) return;
  const bool has_signs = metadata.string(key("sign_mode")) == "explicit";
  if (has_signs) read_signs(metadata);
  for (const std::string& name : metadata.strings(key("weight_names"))) {
    const Tensor* tensor = file.find(name);
    if (tensor == nullptr)
      reject("{} names {}, which is no tensor: {}", key("weight_names"), quote(name), kMend);
    if (!name.ends_with("_exps.weight")) {
      reject("Lode rotates only routed experts, but {} names {}: use another model",
             key("weight_names"), quote(name));
    }
    const int width = tensor->extent(0);
    if (width % kRotationRun != 0) {
      reject("{} is rotated, but its rows of {} are no multiple of {}: {}", quote(name), width,
             kRotationRun, kMend);
    }
    if (!has_signs) signs_.try_emplace(width, width, 1.0F);
    if (!signs_.contains(width)) {
      reject("{} is rotated, but {} lacks its width, {}: {}", quote(name), key("sign_widths"),
             width, kMend);
    }
    rotated_.insert(tensor);
  }
}

void RotationKeys::read_signs(const Metadata& metadata) {
  std::span<const int64_t> values = metadata.integers(key("sign_values"));
  if (!std::ranges::all_of(values, [](int64_t value) { return value == 1 || value == -1; }))
    reject("{} should hold only 1 and -1: {}", key("sign_values"), kMend);
  bool fits = true;
  for (const int64_t width : metadata.integers(key("sign_widths"))) {
    fits = width > 0 && width <= std::ssize(values) && !signs_.contains(width);
    if (!fits) break;
    signs_[width].assign_range(values.first(width));
    values = values.subspan(width);
  }
  if (!fits || !values.empty()) {
    reject("{} should be distinct, and add up to the number of {}: {}", key("sign_widths"),
           key("sign_values"), kMend);
  }
}

std::vector<float> RotationKeys::signs(const Tensor& tensor) const {
  return rotated_.contains(&tensor) ? signs_.at(tensor.extent(0)) : std::vector<float>();
}

}  // namespace lode
