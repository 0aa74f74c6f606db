#include <map>
#include <memory>

#include "base/log.hpp"
#include "base/terminal.hpp"
#include "cli/settings.hpp"
#include "model/model.hpp"
#include "model/tensor_reader.hpp"

namespace lode::cli {
namespace {

std::string describe_metadata(const Gguf& file) {
  std::string text = "Metadata\n";
  for (const auto& [key, value] : file.metadata().entries()) {
    text += fmt::format("  {:<48} {}\n", key, value.describe());
  }
  return text;
}

std::string describe_tensors(const Gguf& file) {
  std::string text = "\nTensors\n";
  for (const Tensor& tensor : file.tensors()) {
    text += fmt::format("  {:<40} {:<8} {}\n", tensor.name, type_info(tensor.type).name,
                        describe_shape(tensor.shape));
  }
  return text;
}

std::string describe_types(const Gguf& file) {
  struct Total {
    size_t tensors = 0, weights = 0, bytes = 0;
  };
  std::map<std::string_view, Total> types;
  Total all;
  for (const Tensor& tensor : file.tensors()) {
    for (Total* total : {&types[type_info(tensor.type).name], &all}) {
      ++total->tensors;
      total->weights += tensor.weights();
      total->bytes += tensor.bytes();
    }
  }
  const auto row = [](std::string_view name, const Total& total) {
    return fmt::format("  {:<8} {:>8} {:>16} {:>12}\n", name, total.tensors, total.weights,
                       format_bytes(total.bytes));
  };
  std::string text =
      fmt::format("\n{:<10} {:>8} {:>16} {:>12}\n", "Type", "tensors", "weights", "size");
  for (const auto& [name, total] : types) text += row(name, total);
  return text + row("all", all);
}

std::string describe_token(const Model& model) {
  const TokenBytes bytes = model.token_bytes();
  const auto row = [](std::string_view name, size_t amount) {
    return fmt::format("  {:<8} {:>10.1f} MB\n", name, amount / 1e6);
  };
  const Gguf* draft = model.draft_file();
  return "\nBytes per token, without drafting\n" + row("dense", bytes.dense) +
         row("experts", bytes.experts) + row("head", bytes.head) + row("all", bytes.total()) +
         fmt::format("\nDraft layer: {}\n", draft != nullptr ? draft->path().string() : "none");
}

struct Inspect {
  ModelSettings settings;
  bool tensors = false;

  void run() const {
    // What a file holds is worth seeing even if it then turns out that Lode cannot run it.
    const Gguf file(settings.path());
    write_output(describe_metadata(file) + (tensors ? describe_tensors(file) : "") +
                 describe_types(file));
    write_output(describe_token(Model(file.path(), /*draft=*/"")));
  }
};

}  // namespace

Command inspect_command() {
  const auto self = std::make_shared<Inspect>();
  return {.name = "inspect",
          .summary = "Show a model's metadata, its tensor types and the bytes that a token reads",
          .options = {model_argument(self->settings.model).required(),
                      flag("--tensors", "List every tensor too", self->tensors)},
          .run = [self] { self->run(); }};
}

}  // namespace lode::cli
