#pragma once

#include <filesystem>

#include "formats/metadata.hpp"

namespace lode {

/// Sets the tokenizer.* keys from a checkpoint's tokenizer.json, tokenizer_config.json and
/// chat_template.jinja. Ids below `vocabulary` that have no token become padding.
void convert_tokenizer(const std::filesystem::path& folder, int64_t vocabulary, Metadata& keys);

}  // namespace lode
