#include "hub/convert.hpp"

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/portable.hpp"
#include "base/thread_pool.hpp"
#include "formats/encode.hpp"
#include "formats/gguf_writer.hpp"
#include "hub/convert_config.hpp"
#include "hub/convert_tensors.hpp"
#include "hub/convert_tokenizer.hpp"
#include "hub/convert_tower.hpp"

namespace lode {
namespace {

constexpr int64_t kTaskWeights = 1 << 16;
constexpr int64_t kBatchTasks = 128;

WeightType choose_type(const ConvertedTensor& tensor, WeightType bulk) {
  if (tensor.precision == Precision::kExact) return WeightType::F32;
  if (tensor.precision == Precision::kHigh ||
      tensor.rows.columns % type_info(bulk).block_weights != 0) {
    return WeightType::BF16;
  }
  return tensor.precision == Precision::kMedium && bulk == WeightType::Q4_0 ? WeightType::Q8_0
                                                                            : bulk;
}

TensorInfo describe(const ConvertedTensor& tensor, WeightType bulk) {
  const Rows& rows = tensor.rows;
  if (std::max(rows.count, rows.columns) > INT_MAX) {
    reject("tensor {} has {} rows of {}: expected fewer than 2³¹ of each", tensor.name, rows.count,
           rows.columns);
  }
  TensorInfo info{tensor.name, choose_type(tensor, bulk), {static_cast<int>(rows.columns)}};
  if (rows.count > 1) info.shape.push_back(static_cast<int>(rows.count / tensor.matrices));
  if (tensor.matrices > 1) info.shape.push_back(static_cast<int>(tensor.matrices));
  if (!tensor.shape.empty()) info.shape = tensor.shape;
  return info;
}

/// Hands over a tensor's bytes batch by batch.
void stream(const ConvertedTensor& tensor, WeightType type, ThreadPool& pool,
            const ByteSink& sink) {
  const Rows& rows = tensor.rows;
  const size_t row_bytes = bytes_of(type, rows.columns);
  const int64_t task_rows = ceil_div(kTaskWeights, rows.columns);
  std::vector<std::byte> batch;
  for (int64_t first = 0; first < rows.count; first += kBatchTasks * task_rows) {
    const int64_t count = std::min(kBatchTasks * task_rows, rows.count - first);
    batch.resize(count * row_bytes);
    pool.run(static_cast<int>(ceil_div(count, task_rows)), [&](int task, int /*thread*/) {
      std::vector<float> values(rows.columns);
      for (int64_t row = task * task_rows; row < std::min((task + 1) * task_rows, count); ++row) {
        rows.read(first + row, values);
        if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
          reject("row {} of tensor {} holds a NaN or an infinity: download the checkpoint again",
                 first + row, tensor.name);
        }
        encode_weights(type, values, &batch[row * row_bytes]);
      }
    });
    sink(batch);
  }
}

void describe_file(const Conversion& conversion, Metadata& keys) {
  const std::string folder_name = canonical(conversion.folder).filename().string();
  keys.set_string("general.type", conversion.only_tower ? "mmproj" : "model");
  keys.set_string("general.name", conversion.name.empty() ? folder_name : conversion.name);
  keys.set_integer("general.quantization_version", 2);
  // The labels that GGUF has for "mostly" each type.
  const WeightType type = conversion.type;
  keys.set_integer("general.file_type", type == WeightType::Q4_0   ? 2
                                        : type == WeightType::Q8_0 ? 7
                                                                   : 32);
}

void expect_room(const std::filesystem::path& out, uint64_t bytes) {
  std::error_code unknown;
  const uint64_t room = space(absolute(out, unknown).parent_path(), unknown).available;
  if (!unknown && room < bytes) {
    reject("{} needs {}, but its disk has {} free: choose another folder or a smaller --type",
           out.string(), format_bytes(bytes), format_bytes(room));
  }
}

/// The tensors of the file, and all its keys.
std::vector<ConvertedTensor> plan(const Conversion& conversion, Checkpoint& checkpoint,
                                  Metadata& keys) {
  describe_file(conversion, keys);
  if (conversion.only_tower) return convert_tower(conversion.folder, checkpoint, keys);

  const bool has_draft = checkpoint.has("mtp.pre_fc_norm_hidden");
  const bool only_draft = conversion.only_draft || (has_draft && !checkpoint.has("embed_tokens") &&
                                                    !checkpoint.has("layers.0.mlp.gate"));
  const Settings config = Settings::read(conversion.folder / "config.json");
  const std::string arch = convert_config(config, has_draft || only_draft, keys);

  std::vector<ConvertedTensor> tensors;
  if (only_draft) {
    keys.set_boolean(arch + ".nextn_shared_target_tensors", true);
    keys.erase(arch + ".ple.layers");
  } else {
    const Settings tied =
        config["tie_word_embeddings"] | config["text_config"]["tie_word_embeddings"];
    tensors = convert_main_tensors(checkpoint, keys, tied.is_true());
    convert_tokenizer(conversion.folder, keys.integer(arch + ".vocab_size"), keys);
    convert_sampling(Settings::read(conversion.folder / "generation_config.json"), keys);
  }
  if (has_draft || only_draft) {
    std::ranges::move(convert_draft_tensors(checkpoint, keys), std::back_inserter(tensors));
  }
  checkpoint.expect_all_taken(only_draft ? "mtp." : "");
  return tensors;
}

}  // namespace

void convert_checkpoint(const Conversion& conversion) {
  Checkpoint checkpoint(conversion.folder);
  GgufWriter writer;
  const std::vector<ConvertedTensor> tensors = plan(conversion, checkpoint, writer.metadata);

  uint64_t total = 0;
  for (const ConvertedTensor& tensor : tensors) total += describe(tensor, conversion.type).bytes();
  expect_room(conversion.out, total);
  ThreadPool pool(conversion.threads);
  Progress progress("Converting", total);
  for (const ConvertedTensor& tensor : tensors) {
    const TensorInfo info = describe(tensor, conversion.type);
    writer.add(info, [&, type = info.type](const ByteSink& sink) {
      stream(tensor, type, pool, [&](std::span<const std::byte> bytes) {
        sink(bytes);
        checkpoint.release();
        progress.advance(bytes.size());
      });
    });
  }
  writer.write(conversion.out);
}

}  // namespace lode
