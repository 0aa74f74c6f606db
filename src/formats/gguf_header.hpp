#pragma once

#include "formats/gguf.hpp"

namespace lode::gguf {

struct Header {
  Metadata metadata;
  std::vector<Tensor> tensors;
};

/// Parses the header of one file, trusting no number in it. `model` has the keys of the model's
/// first file, unless this is that one.
Header read_header(const MappedFile& file, const Metadata* model);

}  // namespace lode::gguf
