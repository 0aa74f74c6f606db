// Which of a file's tensors are stored in a rotated basis (ops/rotation.hpp), by its
// prism.hadamard.* keys.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "formats/gguf.hpp"

namespace lode {

class RotationKeys {
 public:
  /// Rejects settings that ask for other arithmetic, and rotations of any but routed experts.
  explicit RotationKeys(const Gguf& file);

  /// Empty if the tensor is not rotated.
  std::vector<float> signs(const Tensor& tensor) const;

 private:
  void read_signs(const Metadata& metadata);

  std::set<const Tensor*> rotated_;
  std::map<int64_t, std::vector<float>> signs_;  // by their number
};

}  // namespace lode
