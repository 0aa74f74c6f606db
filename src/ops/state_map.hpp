// What a backend holds of its sequences, as bytes that can leave it and come back.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "ops/kv_type.hpp"

namespace lode {

/// Numbered items of one size, each of which may lie in several parts.
class Records {
 public:
  struct Part {
    size_t bytes = 0;
    std::function<void(int item, std::byte* to)> save;
    std::function<void(int item, const std::byte* from)> load;
  };

  void add(Part part);
  /// An array in host memory that has `bytes` for each item.
  void add(void* array, size_t bytes);

  size_t bytes() const { return bytes_; }
  /// The size of each part, as text.
  std::string layout() const;

  // These copy `bytes()`, and return when that is done.
  void save(int item, std::byte* to) const;
  void load(int item, const std::byte* from) const;

 private:
  std::vector<Part> parts_;
  size_t bytes_ = 0;
};

/// A slot and its pages can be loaded into any other slot and pages of a backend with the same
/// model and format. The sequence then resumes wherever it could have, with the same results.
struct StateMap {
  /// Names the backend, the KV type and a revision. Saved state outlives the program, so the
  /// revision must rise whenever the same bytes come to mean something else.
  std::string format;
  Records slots;  // all that cannot be cut back to an earlier position
  Records pages;  // of the KV cache, in all layers
};

/// A KV type's part of a format. `halves` is the backend's word for 16 bits.
std::string kv_format(KvType type, const std::string& halves);

}  // namespace lode
