#include "hub/checkpoint.hpp"

#include <fmt/format.h>

#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "formats/metadata.hpp"

namespace lode {

Checkpoint::Checkpoint(const std::filesystem::path& folder) : folder_(folder), files_(folder) {
  for (const auto& [full_name, tensor] : files_.tensors()) {
    std::string_view name = full_name;
    for (const std::string_view prefix : {"model.", "language_model."}) {
      if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
    }
    if (name.ends_with(".weight")) name = name.substr(0, name.rfind('.'));
    if (!name.ends_with(".inv_freq")) tensors_.emplace(name, &tensor);
  }
}

const SafeTensor& Checkpoint::find(const std::string& name) const {
  if (!has(name)) {
    reject("no .safetensors file in {} holds the tensor {}: download all files of the checkpoint",
           folder_.string(), name);
  }
  return *tensors_.at(name);
}

int64_t Checkpoint::length_of(const std::string& name) const {
  const Extents& shape = find(name).shape;
  return shape.empty() ? 1 : shape.front();
}

const SafeTensor& Checkpoint::claim(const std::string& name, const Extents& shape) {
  const SafeTensor& tensor = find(name);
  if (tensor.shape != shape) {
    reject(
        "tensor {}: expected the shape [{}], found [{}]. Use the config.json that belongs to "
        "these weights",
        name, fmt::join(shape, ", "), fmt::join(tensor.shape, ", "));
  }
  taken_.insert(name);
  return tensor;
}

Rows Checkpoint::take(const std::string& name, const Extents& shape) {
  const SafeTensor& tensor = claim(name, shape);
  for (const WeightType type : {WeightType::BF16, WeightType::F16, WeightType::F32}) {
    if (type_info(type).name != tensor.type) continue;
    const auto rows = std::reduce(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies());
    return stored_rows(type, tensor.data.data(), rows, shape.back());
  }
  reject("tensor {}: expected BF16, F16 or F32, found {}. Convert an unquantised checkpoint", name,
         quote(tensor.type));
}

std::vector<int64_t> Checkpoint::take_integers(const std::string& name, int64_t count) {
  const SafeTensor& tensor = claim(name, {count});
  if (tensor.type != "I64") reject("tensor {}: expected I64, found {}", name, quote(tensor.type));
  std::vector<int64_t> values(count);
  std::memcpy(values.data(), tensor.data.data(), tensor.data.size());
  return values;
}

void Checkpoint::expect_all_taken(std::string_view prefix) const {
  for (const auto& [name, tensor] : tensors_) {
    const bool counts = name.starts_with(prefix) && (prefix == kTower || !name.starts_with(kTower));
    if (counts && !taken_.contains(name)) {
      reject("{} holds the tensor {}, for which the model of its config.json has no place in Lode",
             folder_.string(), quote(name));
    }
  }
}

}  // namespace lode
