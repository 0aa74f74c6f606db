#include <memory>

#include "base/terminal.hpp"
#include "cli/command.hpp"
#include "cli/model_choice.hpp"
#include "hub/store.hpp"

namespace lode::cli {

Command pull_command() {
  const auto name = std::make_shared<std::string>();
  return {.name = "pull",
          .summary = "Download a model, or the rest of it, and print its path",
          .options = {option("NAME", "NAME",
                             "A name from `lode list`, or owner/repo:quant on Hugging Face", *name)
                          .required()},
          .run = [name] {
            const Store store;
            auto path = store.path_of(*name);
            if (!path) path = store.pull(release_named(*name), Hub::from_environment());
            write_output(path->string() + "\n");
          }};
}

}  // namespace lode::cli
