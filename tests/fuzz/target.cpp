#include "fuzz/target.hpp"

#include <stdexcept>

#include "base/error.hpp"

namespace lode::fuzz {

bool Target::accepts(std::string_view input) {
  try {
    feed(input);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void require(bool holds, std::string_view property) {
  if (!holds) throw std::logic_error(fmt::format("expected that {}", property));
}

test::TinyModel least_model(test::Arch arch) {
  return {.arch = arch,
          .width = 32,
          .layers = 2,
          .attention_interval = arch == test::Arch::kLlama ? 1 : 2,
          .query_heads = 2,
          .kv_heads = 1,
          .head_size = arch == test::Arch::kLlama ? 32 : 256,
          .delta_key_heads = 1,
          .delta_value_heads = 1,
          .delta_head_size = 32,
          .ffn_width = 32,
          .ngram_layer = 0,
          .heads_per_ngram = 1,
          .draft = test::Draft::kNone};
}

}  // namespace lode::fuzz
