#include "hub/convert.hpp"

#include <memory>

#include "base/log.hpp"
#include "cli/command.hpp"

namespace lode::cli {

Command convert_command() {
  auto job = std::make_shared<Conversion>();
  return {
      .name = "convert",
      .summary = "Turn a Hugging Face checkpoint into a GGUF file",
      .options = {option("FOLDER", "FOLDER",
                         "Holds config.json, the tokenizer and .safetensors files", job->folder)
                      .required(),
                  option("--out", "FILE", "The file to write", job->out).required(),
                  choice<WeightType>("--type",
                                     {{"bf16", WeightType::BF16},
                                      {"q8_0", WeightType::Q8_0},
                                      {"q4_0", WeightType::Q4_0}},
                                     "The type of the large matrices (default bf16)", job->type),
                  flag("--only-mtp",
                       "Write only the draft layer, as a file to put beside the model",
                       job->only_draft),
                  flag("--only-mmproj",
                       "Write only the vision tower, as an mmproj*.gguf to put beside the model",
                       job->only_tower),
                  number("--threads", "N", "CPU threads (default: one for each core)", job->threads,
                         1, 1024)},
      .run = [job] {
        if (job->only_draft && job->only_tower) {
          throw UsageError("--only-mtp and --only-mmproj each write a file of its own: give one");
        }
        convert_checkpoint(*job);
        log_info("Wrote {} ({})", job->out.string(), format_bytes(file_size(job->out)));
      }};
}

}  // namespace lode::cli
