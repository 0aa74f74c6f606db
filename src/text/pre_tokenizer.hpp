// Cuts text into the words that BPE works on.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

namespace lode {

class PreTokenizer {
 public:
  /// `name` is the value of `tokenizer.ggml.pre`. Throws InputError for one that is not known.
  explicit PreTokenizer(std::string_view name);

  /// Normalises `text` if the model does, and passes on each of its words. What is not UTF-8 goes
  /// through unchanged, in words of its own.
  void split(std::string_view text, const std::function<void(std::string_view)>& on_word) const;

 private:
  class Pattern;

  std::shared_ptr<const Pattern> pattern_;
  bool normalizes_ = false;
};

}  // namespace lode
