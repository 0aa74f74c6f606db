#include "support/tiny_tokenizer.hpp"

#include <fmt/core.h>

#include <array>

#include "base/file.hpp"
#include "support/folders.hpp"

namespace lode::test {
namespace {

// Ġ spells a space, and Ċ a line feed.
constexpr std::array<std::string_view, kEndOfText - 256> kMerges = {
    "Ġ t",   "h e",     "Ġ a",  "i n",   "e r", "o n",  "r e",   "Ġt he",  "a t",
    "Ġ s",   "e n",     "Ġ w",  "o r",   "i s", "i t",  "n d",   "e s",    "Ġa nd",
    "in g",  "Ġ o",     "Ġo f", "Ġt o",  "l l", "e ll", "H ell", "Hell o", "l d",
    "Ġw or", "Ġwor ld", "u s",  "us er", "s t", "a n",  "an t",  "a s",    "Ġ is",
    "Ġ in",  "Ċ Ċ",     "Ġ Ġ",  "o u",   "Ã ©", "e d",  "a r",   "ĠĠ ĠĠ"};

constexpr std::array<std::string_view, kFirstPadding - kEndOfText> kTags = {
    "<|endoftext|>",   "<|im_start|>",     "<|im_end|>",  "<|vision_start|>",
    "<|vision_end|>",  "<|image_pad|>",    "<tool_call>", "</tool_call>",
    "<tool_response>", "</tool_response>", "<think>",     "</think>"};

enum TokenType : uint8_t { kNormal = 1, kControl = 3, kUserDefined = 4, kUnused = 5 };

/// Every byte in the GPT-2 alphabet, as UTF-8.
std::vector<std::string> byte_tokens() {
  std::vector<std::string> tokens;
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const int point = visible ? byte : spare++;
    tokens.push_back(point < 128 ? std::string{static_cast<char>(point)}
                                 : std::string{static_cast<char>(0xC0 | point >> 6),
                                               static_cast<char>(0x80 | (point & 63))});
  }
  return tokens;
}

}  // namespace

void add_tiny_tokenizer(Metadata& metadata, int vocabulary, std::string pre) {
  std::vector<std::string> tokens = byte_tokens();
  for (const std::string_view merge : kMerges) std::erase(tokens.emplace_back(merge), ' ');
  MetadataValue::Integers types(tokens.size(), kNormal);
  for (const std::string_view tag : kTags) {
    tokens.emplace_back(tag);
    types.push_back(tag.starts_with("<|") ? kControl : kUserDefined);
  }
  for (int id = kFirstPadding; id < vocabulary; ++id) {
    tokens.push_back(fmt::format("[PAD{}]", id));
    types.push_back(kUnused);
  }
  metadata.set_string("tokenizer.ggml.model", "gpt2");
  metadata.set_string("tokenizer.ggml.pre", std::move(pre));
  metadata.set_strings("tokenizer.ggml.tokens", std::move(tokens));
  metadata.set_integers("tokenizer.ggml.token_type", std::move(types));
  metadata.set_strings("tokenizer.ggml.merges", {kMerges.begin(), kMerges.end()});
  metadata.set_integer("tokenizer.ggml.bos_token_id", kEndOfText);
  metadata.set_integer("tokenizer.ggml.eos_token_id", kTurnEnd);
  metadata.set_boolean("tokenizer.ggml.add_bos_token", false);
  metadata.set_string("tokenizer.chat_template", read_file(data_folder() / "chat_template.jinja"));
}

}  // namespace lode::test
