#include "support/tiny_model.hpp"

#include <array>
#include <numeric>

#include "formats/gguf_writer.hpp"
#include "support/tiny_weights.hpp"

namespace lode::test {
namespace {

using Counts = std::initializer_list<std::pair<const char*, int>>;

void set_counts(Metadata& keys, const std::string& prefix, Counts counts) {
  for (const auto& [key, count] : counts) keys.set_integer(prefix + key, count);
}

void describe_ngram(Metadata& keys, const std::string& prefix, const TinyModel& m) {
  const std::vector<int64_t> sizes = ngram_head_sizes(m);
  std::vector<int64_t> offsets(sizes.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), int64_t{0});
  set_counts(keys, prefix,
             {{"ple.ngram_size", kTinyNgramOrder},
              {"ple.heads_per_ngram", m.heads_per_ngram},
              {"ple.conv_kernel", kTinyTaps},
              {"ple.eos_token_id", kEndOfText},
              {"ple.image_token_id", kImagePad},
              {"embedding_length_per_layer_input", m.width / static_cast<int>(sizes.size())}});
  keys.set_integers(prefix + "ple.layers", {m.ngram_layer});
  keys.set_integers(prefix + "ple.head_vocab_sizes", sizes, ValueType::kU64);
  keys.set_integers(prefix + "ple.head_offsets", offsets, ValueType::kU64);
  keys.set_integers(prefix + "ple.layer_multipliers",
                    {9876543210987653, 7654321098765431, 5432109876543217}, ValueType::kU64);
}

void describe_qwen4(Metadata& keys, const std::string& prefix, const TinyModel& m, int blocks) {
  set_counts(keys, prefix,
             {{"hyper_connection.count", m.streams},
              {"hyper_connection.low_rank", m.low_rank},
              {"attention.indexer.head_count", m.indexer_heads},
              {"attention.indexer.key_length", kTinyIndexerHeadSize},
              {"attention.indexer.top_k", m.indexer_budget}});
  std::vector<int64_t> ratios(blocks);  // the draft layer's attention is dense
  for (int block = 0; block < m.layers; ++block)
    ratios[block] = is_attention_block(m, block) ? 4 : 0;
  keys.set_integers(prefix + "attention.compress_ratios", ratios);
  describe_ngram(keys, prefix, m);
}

Metadata describe(const TinyModel& m, bool with_draft) {
  const bool llama = m.arch == Arch::kLlama;
  const int blocks = m.layers + (with_draft ? 1 : 0);
  const int rope_size = llama ? m.head_size : m.head_size / 4;
  const std::string prefix = m.arch_name() + ".";
  Metadata keys;
  keys.set_string("general.architecture", m.arch_name());
  keys.set_string("general.name", "tiny " + m.arch_name());
  add_tiny_tokenizer(keys, m.vocabulary, llama ? "smollm" : "qwen35");
  set_counts(keys, prefix,
             {{"block_count", blocks},
              {"context_length", m.context},
              {"embedding_length", m.width},
              {"attention.head_count", m.query_heads},
              {"attention.head_count_kv", m.kv_heads},
              {"attention.key_length", m.head_size},
              {"attention.value_length", m.head_size},
              {"rope.dimension_count", rope_size}});
  keys.set_real(prefix + "rope.freq_base", llama ? 1e5 : 1e7);
  keys.set_real(prefix + "attention.layer_norm_rms_epsilon", llama ? 1e-5 : 1e-6);
  if (with_draft) keys.set_integer(prefix + "nextn_predict_layers", 1);
  if (llama || m.arch == Arch::kQwen35) {
    keys.set_integer(prefix + "feed_forward_length", m.ffn_width);
  } else {
    set_counts(keys, prefix,
               {{"expert_count", m.experts},
                {"expert_used_count", m.experts_used},
                {"expert_feed_forward_length", m.expert_width},
                {"expert_shared_feed_forward_length", m.ffn_width}});
  }
  if (llama) return keys;

  const int pairs = rope_size / 2;
  keys.set_integers(prefix + "rope.dimension_sections",
                    {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  set_counts(keys, prefix,
             {{"full_attention_interval", m.attention_interval},
              {"ssm.group_count", m.delta_key_heads},
              {"ssm.time_step_rank", m.delta_value_heads},
              {"ssm.state_size", m.delta_head_size},
              {"ssm.inner_size", m.delta_value_heads * m.delta_head_size},
              {"ssm.conv_kernel", kTinyTaps}});
  if (m.arch == Arch::kQwen4Exp) describe_qwen4(keys, prefix, m, blocks);
  return keys;
}

}  // namespace

std::filesystem::path TinyFile::write(const std::filesystem::path& path, int shards) const {
  GgufWriter writer;
  writer.metadata = metadata;
  for (const auto& [name, tensor] : tensors) {
    writer.add({name, tensor.type, tensor.shape},
               [bytes = std::span(tensor.bytes)](const ByteSink& sink) { sink(bytes); });
  }
  return writer.write(path, shards);
}

TinyModel TinyModel::of(Arch arch) {
  if (arch == Arch::kQwen35Moe) {
    return {.arch = arch,
            .delta_value_heads = 4,
            .experts = 12,
            .experts_used = 4,
            .draft = Draft::kInFile};
  }
  if (arch == Arch::kQwen35) {
    return {.arch = arch, .ffn_width = 256, .tied = true, .draft = Draft::kInFile};
  }
  if (arch == Arch::kLlama) {
    return {.arch = arch,
            .layers = 3,
            .head_size = 64,
            .ffn_width = 512,
            .tied = true,
            .draft = Draft::kNone};
  }
  return {};
}

std::string TinyModel::arch_name() const {
  return std::array{"qwen4exp", "qwen35moe", "qwen35", "llama"}[static_cast<size_t>(arch)];
}

TinyFile TinyModel::main_file() const {
  const bool with_draft = draft == Draft::kInFile;
  TinyFile file{describe(*this, with_draft), global_tensors(*this)};
  for (int block = 0; block < layers + (with_draft ? 1 : 0); ++block) {
    file.tensors.merge(block_tensors(*this, block));
  }
  return file;
}

TinyFile TinyModel::sidecar_file() const {
  TinyFile file{describe(*this, true), block_tensors(*this, layers)};
  if (arch == Arch::kQwen4Exp) {
    file.metadata.set_boolean("qwen4exp.nextn_shared_target_tensors", true);
  } else {
    file.tensors.merge(global_tensors(*this));
  }
  return file;
}

std::filesystem::path TinyModel::write(const std::filesystem::path& folder) const {
  if (draft == Draft::kSidecar) sidecar_file().write(folder / "mtp.gguf");
  return main_file().write(folder / "model.gguf", shards);
}

}  // namespace lode::test
