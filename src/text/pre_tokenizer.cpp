#include "text/pre_tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <string>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace lode {
namespace {

struct Dialect {
  std::string_view name;
  bool normalizes;
  std::string_view pattern;  ///< Matches at every position, and never the empty string
};

// \p{WSpace} stands where the models' own patterns have \s, which in PCRE2 also takes U+180E.
constexpr std::array kDialects = {
    Dialect{"qwen35", true,
            R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
            R"(| ?[^\p{WSpace}\p{L}\p{M}\p{N}]+[\r\n]*)"
            R"(|\p{WSpace}*[\r\n]+|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)"},
    Dialect{"qwen2", true,
            R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
            R"(| ?[^\p{WSpace}\p{L}\p{N}]+[\r\n]*)"
            R"(|\p{WSpace}*[\r\n]+|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)"},
    // GPT-2's pattern after a pass that cuts out each digit, so a digit acts as the end of the
    // text.
    Dialect{"smollm", false,
            R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^\p{WSpace}\p{L}\p{N}]+)"
            R"(|\p{WSpace}+(?![^\p{WSpace}\p{N}])|\p{WSpace}+)"},
};

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

class PreTokenizer::Pattern {
 public:
  explicit Pattern(std::string_view pattern) {
    int error = 0;
    size_t offset = 0;
    code_.reset(pcre2_compile(units(pattern), pattern.size(), PCRE2_UTF | PCRE2_ANCHORED, &error,
                              &offset, nullptr));
    if (!code_ || !limits_) {
      fail("PCRE2 gave error {} for the tokenizer's pattern; Lode needs 10.40 or later", error);
    }
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
    // The patterns backtrack over one word at most, however long that is.
    pcre2_set_match_limit(limits_.get(), UINT32_MAX);
  }

  /// `text` must be valid UTF-8.
  void split(std::string_view text, const std::function<void(std::string_view)>& on_word) const {
    const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    if (!match) throw std::bad_alloc();
    for (size_t begin = 0; begin < text.size();) {
      const int result = pcre2_match(code_.get(), units(text), text.size(), begin,
                                     PCRE2_NO_UTF_CHECK, match.get(), limits_.get());
      if (result < 0) fail("PCRE2 gave error {} at byte {} of a text to tokenize", result, begin);
      const size_t end = pcre2_get_ovector_pointer(match.get())[1];
      on_word(text.substr(begin, end - begin));
      begin = end;
    }
  }

 private:
  Owned<pcre2_code> code_{nullptr, pcre2_code_free};
  Owned<pcre2_match_context> limits_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

PreTokenizer::PreTokenizer(std::string_view name) {
  const auto* dialect = std::ranges::find(kDialects, name, &Dialect::name);
  if (dialect == kDialects.end()) {
    reject(
        "tokenizer.ggml.pre: expected qwen35, qwen2 or smollm, found '{}'; use a model of a "
        "family that Lode supports",
        name);
  }
  pattern_ = std::make_shared<Pattern>(dialect->pattern);
  normalizes_ = dialect->normalizes;
}

void PreTokenizer::split(std::string_view text,
                         const std::function<void(std::string_view)>& on_word) const {
  while (!text.empty()) {
    size_t size = valid_prefix(text);
    if (size == 0) {
      size = first_character(text).size;
      on_word(text.substr(0, size));
    } else if (normalizes_) {
      pattern_->split(normalize_nfc(text.substr(0, size)), on_word);
    } else {
      pattern_->split(text.substr(0, size), on_word);
    }
    text.remove_prefix(size);
  }
}

}  // namespace lode
