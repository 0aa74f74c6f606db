#include "hub/convert_tokenizer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/file.hpp"
#include "hub/settings.hpp"

namespace lode {
namespace {

enum TokenType : uint8_t { kNormal = 1, kControl = 3, kUserDefined = 4, kUnused = 5 };

/// The name under which GGUF knows the rule that splits text into words.
std::string splitting_rule(const Settings& pre_tokenizer) {
  const std::vector<Settings> steps = pre_tokenizer["pretokenizers"].items();
  if (steps.size() == 2 && steps[1]["type"].text() == "ByteLevel") {
    if (steps[0]["type"].text() == "Digits") return "smollm";
    const Settings pattern = steps[0]["pattern"]["Regex"];
    if (pattern.text().contains(R"([\p{L}\p{M}]+|\p{N}|)")) return "qwen35";
    if (pattern.text().contains(R"(\p{L}+|\p{N}|)")) return "qwen2";
  }
  pre_tokenizer.refuse("that of Qwen or SmolLM");
}

struct Vocabulary {
  MetadataValue::Strings tokens;
  MetadataValue::Integers types;

  explicit Vocabulary(int64_t size) : types(size, kUnused) {
    for (int64_t id = 0; id < size; ++id) tokens.push_back(fmt::format("[PAD{}]", id));
  }

  void set(const Settings& source, int64_t id, const std::string& text, TokenType type) {
    if (id < 0 || id >= std::ssize(tokens)) {
      source.refuse(fmt::format("a token with an id below the model's {}", tokens.size()));
    }
    tokens[id] = text;
    types[id] = type;
  }

  void set_added(const Settings& token, int64_t id) {
    const std::string& text = token["content"].text();
    const bool control = token["special"].is_true() || text.starts_with("<|");
    set(token, id, text, control ? kControl : kUserDefined);
  }
};

Vocabulary read_vocabulary(const Settings& tokenizer, const Settings& config, int64_t size) {
  Vocabulary vocabulary(size);
  for (const auto& [text, id] : tokenizer["model"]["vocab"].members()) {
    vocabulary.set(id, id.count(0), text, kNormal);
  }
  for (const Settings& token : tokenizer["added_tokens"].items()) {
    vocabulary.set_added(token, token["id"].count(0));
  }
  for (const auto& [number, token] : config["added_tokens_decoder"].members()) {
    int64_t id = -1;
    std::from_chars(number.data(), number.data() + number.size(), id);
    vocabulary.set_added(token, id);
  }
  return vocabulary;
}

/// A merge is "left right", or a list of the two.
MetadataValue::Strings read_merges(const Settings& list) {
  MetadataValue::Strings merges;
  for (const Settings& merge : list.items()) {
    std::string& text = merges.emplace_back();
    for (const Settings& part : merge.items()) text += (text.empty() ? "" : " ") + part.text();
  }
  return merges;
}

}  // namespace

void convert_tokenizer(const std::filesystem::path& folder, int64_t vocabulary, Metadata& keys) {
  const Settings tokenizer = Settings::read(folder / "tokenizer.json");
  const Settings config = Settings::read(folder / "tokenizer_config.json");
  if (const Settings type = tokenizer["model"]["type"]; type.text() != "BPE") type.refuse("BPE");
  keys.set_string("tokenizer.ggml.model", "gpt2");
  keys.set_string("tokenizer.ggml.pre", splitting_rule(tokenizer["pre_tokenizer"]));
  keys.set_strings("tokenizer.ggml.merges", read_merges(tokenizer["model"]["merges"]));
  keys.set_boolean("tokenizer.ggml.add_bos_token", config["add_bos_token"].is_true());

  auto [tokens, types] = read_vocabulary(tokenizer, config, vocabulary);
  for (const auto& [key, setting] : {std::pair{"bos", "bos_token"},
                                     {"eos", "eos_token"},
                                     {"unknown", "unk_token"},
                                     {"padding", "pad_token"}}) {
    const Settings token = config[setting]["content"] | config[setting];
    if (!token) continue;
    const auto found = std::ranges::find(tokens, token.text());
    if (found == tokens.end()) token.refuse("a token of the vocabulary");
    keys.set_integer(fmt::format("tokenizer.ggml.{}_token_id", key), found - tokens.begin());
  }
  keys.set_strings("tokenizer.ggml.tokens", std::move(tokens));
  keys.set_integers("tokenizer.ggml.token_type", std::move(types));

  if (const auto path = folder / "chat_template.jinja"; exists(path)) {
    keys.set_string("tokenizer.chat_template", read_file(path));
  } else if (const Settings text = config["chat_template"]) {
    keys.set_string("tokenizer.chat_template", text.text());
  }
}

}  // namespace lode
