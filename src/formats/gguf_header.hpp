#pragma once

#include "formats/gguf.hpp"

namespace lode::gguf {

struct Header {
  Metadata metadata;
  std::vector<Tensor> tensors;
};

/// Parses the header of one file, trusting no number in it.
Header read_header(const MappedFile& file);

}  // namespace lode::gguf
