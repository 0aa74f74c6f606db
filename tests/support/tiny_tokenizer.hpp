// The vocabulary of the tiny models. Token b below 256 is the byte b. A few merged tokens follow,
// then the tags, and then padding.
#pragma once

#include "base/portable.hpp"
#include "formats/metadata.hpp"

namespace lode::test {

inline constexpr Token kEndOfText = 300;  // the first tag
inline constexpr Token kTurnStart = 301;
inline constexpr Token kTurnEnd = 302;
inline constexpr Token kImagePad = 305;
inline constexpr Token kThinkStart = 310;
inline constexpr Token kThinkEnd = 311;
inline constexpr Token kFirstPadding = 312;

/// Sets the tokenizer.* keys, with tests/data/chat_template.jinja. `pre` names the splitting rule.
void add_tiny_tokenizer(Metadata& metadata, int vocabulary = 320, std::string pre = "qwen35");

}  // namespace lode::test
