#include <memory>

#include "base/terminal.hpp"
#include "cli/settings.hpp"
#include "cli/token_ids.hpp"
#include "formats/gguf.hpp"
#include "text/tokenizer.hpp"

namespace lode::cli {

Command tokenize_command() {
  const auto settings = std::make_shared<ModelSettings>();
  return {.name = "tokenize",
          .summary = "Turn standard input, line endings and all, into token ids",
          .options = {model_argument(settings->model).required()},
          .run = [settings] {
            const Tokenizer tokenizer{Gguf(settings->path())};
            write_output(format_ids(tokenizer.encode(read_input())));
          }};
}

}  // namespace lode::cli
