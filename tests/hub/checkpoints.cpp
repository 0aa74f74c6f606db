#include "hub/checkpoints.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "base/file.hpp"
#include "support/random.hpp"
#include "support/tiny_tower.hpp"
#include "support/tiny_weights.hpp"

namespace lode::test {
namespace {

using nlohmann::json;

/// Row-major values, with their shape outermost first.
struct Array {
  std::vector<int> shape;
  std::vector<float> values;

  /// Swaps the middle axes of the values from `start` on, seen as [any, a, b, inner].
  void transpose(size_t a, size_t b, size_t inner, size_t start = 0) {
    const std::vector<float> old = values;
    for (size_t at = 0; start + at < values.size(); ++at) {
      const size_t cell = at / inner % (a * b);
      values[start + at + (cell % b * a + cell / b) * inner - cell * inner] = old[start + at];
    }
  }

  void append_rows(const Array& more) {
    shape[0] += more.shape[0];
    values.append_range(more.values);
  }

  /// Piece `index` of `count` along the first axis.
  Array piece(int index, int count) const {
    const auto part =
        std::span(values).subspan(values.size() / count * index, values.size() / count);
    Array result{shape, {part.begin(), part.end()}};
    result.shape[0] /= count;
    return result;
  }
};

const std::map<std::string, std::string> kNames = {
    {"token_embd", "embed_tokens"},
    {"output", "lm_head"},
    {"output_norm", "norm"},
    {"attn_norm", "input_layernorm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"attn_qkv", "linear_attn.in_proj_qkv"},
    {"attn_gate", "linear_attn.in_proj_z"},
    {"ssm_alpha", "linear_attn.in_proj_a"},
    {"ssm_beta", "linear_attn.in_proj_b"},
    {"ssm_conv1d", "linear_attn.conv1d"},
    {"ssm_a", "linear_attn.A_log"},
    {"ssm_dt.bias", "linear_attn.dt_bias"},
    {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"indexer.q_proj", "self_attn.indexer.index_qk_proj"},
    {"indexer.q_norm", "self_attn.indexer.q_layernorm"},
    {"indexer.k_norm", "self_attn.indexer.k_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
    {"ffn_gate_up_exps", "mlp.experts.gate_up_proj"},
    {"ffn_down_exps", "mlp.experts.down_proj"},
    {"ple_key", "ple.key_proj"},
    {"ple_value", "ple.value_proj"},
    {"nextn.enorm", "pre_fc_norm_embedding"},
    {"nextn.hnorm", "pre_fc_norm_hidden"},
    {"nextn.eh_proj", "fc"},
    {"nextn.shared_head_norm", "norm"}};

std::string checkpoint_name(const std::string& role) {
  if (kNames.contains(role)) return kNames.at(role);
  if (role.starts_with("ple_")) return "ple." + role.substr(4);
  const std::map<std::string, std::string> parts = {{"norm", "hc_norm"},
                                                    {"down", "input_mix_weight_down"},
                                                    {"up", "input_mix_weight_up"},
                                                    {"inject", "block_inject_weight"}};
  const std::string mixer = role.starts_with("hc_attn")  ? "attn_hyper_connection."
                            : role.starts_with("hc_ffn") ? "mlp_hyper_connection."
                                                         : "hyper_connection_mixer.";
  return mixer + parts.at(role.substr(role.rfind('_') + 1));
}

void undo_changes(const TinyModel& m, const std::string& role, Array& x) {
  if (m.arch == Arch::kLlama) {
    if (role == "attn_q" || role == "attn_k") x.transpose(m.head_size / 2, 2, m.width);
    return;
  }
  const size_t size = m.delta_head_size;
  const auto gather_heads = [&](size_t inner, size_t skipped_heads = 0) {
    x.transpose(m.delta_value_heads / m.delta_key_heads, m.delta_key_heads, inner,
                skipped_heads * inner);
  };
  if (role == "attn_qkv" || role == "ssm_conv1d")
    gather_heads(size * x.shape[1], 2 * m.delta_key_heads);
  if (role == "attn_gate") gather_heads(size * m.width);
  if (role == "ssm_alpha" || role == "ssm_beta") gather_heads(m.width);
  if (role == "ssm_a" || role == "ssm_dt.bias") gather_heads(1);
  if (role == "ssm_out") gather_heads(size);
  if (role.ends_with("conv1d")) x.shape.insert(x.shape.begin() + 1, 1);
  if (role == "ffn_gate_inp_shexp") x.shape.insert(x.shape.begin(), 1);
  for (float& value : x.values) {
    if (role == "ssm_a") value = std::log(-value);
    if (role.contains("norm") && role != "ssm_norm") value -= 1;
  }
}

Array array_of(const TinyTensor& tensor) {
  Array x{{tensor.shape.rbegin(), tensor.shape.rend()}, {}};
  x.values.resize(tensor.bytes.size() / type_info(tensor.type).block_bytes);
  dequantise(tensor.type, tensor.bytes.data(), x.values);
  return x;
}

/// By role, the tensors whose names start with `prefix`, apart from those of blocks below it.
std::map<std::string, Array> arrays_of(const TinyFile& file, const std::string& prefix) {
  std::map<std::string, Array> arrays;
  for (const auto& [name, tensor] : file.tensors) {
    if (!name.starts_with(prefix) || name.substr(prefix.size()).starts_with("blk.")) continue;
    arrays[name.substr(0, name.rfind(".weight")).substr(prefix.size())] = array_of(tensor);
  }
  if (const auto key = arrays.extract("indexer.k_proj"))
    arrays["indexer.q_proj"].append_rows(key.mapped());
  return arrays;
}

json config_of(const TinyModel& m) {
  const bool llama = m.arch == Arch::kLlama;
  const json text = {{"vocab_size", m.vocabulary},
                     {"hidden_size", m.width},
                     {"num_hidden_layers", m.layers},
                     {"max_position_embeddings", m.context},
                     {"num_attention_heads", m.query_heads},
                     {"num_key_value_heads", m.kv_heads},
                     {"head_dim", m.head_size},
                     {"rms_norm_eps", llama ? 1e-5 : 1e-6},
                     {"intermediate_size", m.ffn_width},
                     {"rope_parameters",
                      {{"rope_theta", llama ? 1e5 : 1e7},
                       {"partial_rotary_factor", 0.25},
                       {"mrope_section", {11, 11, 10}}}},
                     {"full_attention_interval", m.attention_interval},
                     {"linear_conv_kernel_dim", 4},
                     {"linear_num_key_heads", m.delta_key_heads},
                     {"linear_num_value_heads", m.delta_value_heads},
                     {"linear_key_head_dim", m.delta_head_size},
                     {"linear_value_head_dim", m.delta_head_size},
                     {"num_experts", m.experts},
                     {"num_experts_per_tok", m.experts_used},
                     {"moe_intermediate_size", m.expert_width},
                     {"shared_expert_intermediate_size", m.ffn_width},
                     {"hc_count", m.streams},
                     {"hc_lowrank", m.low_rank},
                     {"indexer_n_heads", m.indexer_heads},
                     {"indexer_head_dim", 128},
                     {"indexer_budget", m.indexer_budget},
                     {"indexer_compress_ratio", 4},
                     {"ple_layer_ids", {m.ngram_layer + 1}},
                     {"ngram_size", 3},
                     {"ple_conv_kernel_size", 4},
                     {"heads_per_ngram", m.heads_per_ngram},
                     {"eos_token_id", kEndOfText}};
  const std::array types = {"qwen4_exp", "qwen3_5_moe", "qwen3_5", "llama"};
  json config = llama ? text : json{{"text_config", text}, {"image_token_id", kImagePad}};
  config["model_type"] = types[static_cast<size_t>(m.arch)];
  config["tie_word_embeddings"] = m.tied;
  return config;
}

json tokenizer_of(const Metadata& keys) {
  const json digits = {{"type", "Digits"}};
  const json split = {{"type", "Split"}, {"pattern", {{"Regex", R"([\p{L}\p{M}]+|\p{N}|\s+)"}}}};
  json tokenizer = {
      {"model", {{"type", "BPE"}, {"merges", keys.strings("tokenizer.ggml.merges")}}}};
  tokenizer["pre_tokenizer"]["pretokenizers"] = {
      keys.string("tokenizer.ggml.pre") == "smollm" ? digits : split, {{"type", "ByteLevel"}}};
  const auto& tokens = keys.strings("tokenizer.ggml.tokens");
  for (Token id = 0; id < kEndOfText; ++id) tokenizer["model"]["vocab"][tokens[id]] = id;
  for (Token id = kEndOfText; id < kFirstPadding; ++id) {
    tokenizer["added_tokens"].push_back({{"id", id}, {"content", tokens[id]}});
  }
  return tokenizer;
}

}  // namespace

TinyCheckpoint::TinyCheckpoint(const TinyModel& model) : config(config_of(model)) {
  const TinyFile file = model.main_file();
  tokenizer = tokenizer_of(file.metadata);
  const std::string body = model.arch == Arch::kLlama ? "model." : "model.language_model.";
  const std::string table = fmt::format("{}layers.{}.ple.ple_embedding.", body, model.ngram_layer);
  const auto put = [&](const std::string& name, const Array& x) {
    tensors[name + ".weight"] = {x.shape, encode_floats(WeightType::F32, x.values)};
  };
  for (int block = -1; block <= model.layers; ++block) {
    const bool draft = block == model.layers;
    const std::string layer = block < 0 ? body
                              : draft   ? "mtp.layers.0."
                                        : fmt::format("{}layers.{}.", body, block);
    auto arrays = arrays_of(file, block < 0 ? "" : fmt::format("blk.{}.", block));
    if (const auto up = arrays.extract(draft ? "ffn_up_exps" : "")) {
      Array& both = arrays["ffn_gate_up_exps"] = arrays.extract("ffn_gate_exps").mapped();
      both.append_rows(up.mapped());
      both.transpose(2, model.experts, static_cast<size_t>(model.expert_width) * model.width);
      both.shape = {model.experts, 2 * model.expert_width, model.width};
    }
    for (auto& [role, x] : arrays) {
      undo_changes(model, role, x);
      if (role == "per_layer_token_embd") {
        for (int i = 0; i < 16; ++i)
          put(fmt::format("{}ngram_embedding.shard_{}", table, i), x.piece(i, 16));
      } else if (role.ends_with("_exps") && !draft) {
        for (int i = 0; i < model.experts; ++i) {
          put(fmt::format("{}mlp.experts.{}.{}_proj", layer, i, role.substr(4, role.size() - 9)),
              {{x.shape[1], x.shape[2]}, x.piece(i, model.experts).values});
        }
      } else if (role == "nextn.eh_proj" && model.arch == Arch::kQwen4Exp) {
        x.transpose(model.width, 2, model.width);
        std::swap(x.shape[0], x.shape[1]);
        put("mtp.fc_embedding", x.piece(0, 2));
        put("mtp.fc_hidden", x.piece(1, 2));
      } else {
        put((role == "output"             ? ""
             : role.starts_with("nextn.") ? "mtp."
                                          : layer) +
                checkpoint_name(role),
            x);
      }
    }
  }
  if (model.arch != Arch::kQwen4Exp) return;
  for (const auto& [name, key] : {std::pair{"layer_multipliers", "qwen4exp.ple.layer_multipliers"},
                                  {"ngram_heads_offsets", "qwen4exp.ple.head_offsets"},
                                  {"ngram_heads_vocab_sizes", "qwen4exp.ple.head_vocab_sizes"}}) {
    const auto bytes = std::as_bytes(std::span(file.metadata.integers(key)));
    tensors[table + name] = {
        {static_cast<int>(bytes.size() / 8)}, {bytes.begin(), bytes.end()}, "I64"};
  }
}

void TinyCheckpoint::add_tower(const TinyModel& model) {
  const TinyFile file = tower_file(model);
  const std::map<std::string, std::string> names = {{"v.patch_embd", "patch_embed.proj"},
                                                    {"v.position_embd", "pos_embed"},
                                                    {"v.blk", "blocks"},
                                                    {"ln1", "norm1"},
                                                    {"ln2", "norm2"},
                                                    {"attn_qkv", "attn.qkv"},
                                                    {"attn_out", "attn.proj"},
                                                    {"ffn_up", "mlp.linear_fc1"},
                                                    {"ffn_down", "mlp.linear_fc2"},
                                                    {"v.post_ln", "merger.norm"},
                                                    {"mm.0", "merger.linear_fc1"},
                                                    {"mm.2", "merger.linear_fc2"}};
  for (const auto& [stored_name, tensor] : file.tensors) {
    if (stored_name.ends_with(".1")) continue;
    std::string name = stored_name;
    for (const auto& [ours, theirs] : names) {
      if (const size_t at = name.find(ours); at != name.npos) name.replace(at, ours.size(), theirs);
    }
    Array x = array_of(tensor);
    if (x.shape.size() == 4) {
      x.append_rows(array_of(file.tensors.at(stored_name + ".1")));
      x.transpose(2, 3 * kTinyTowerWidth, kTinyPatch * kTinyPatch);
      x.shape = {kTinyTowerWidth, 3, 2, kTinyPatch, kTinyPatch};
    }
    tensors["model.visual." + name] = {x.shape, encode_floats(WeightType::F32, x.values)};
  }
  config["vision_config"] = {{"depth", kTinyTowerBlocks},
                             {"hidden_act", "gelu_pytorch_tanh"},
                             {"hidden_size", kTinyTowerWidth},
                             {"intermediate_size", kTinyTowerFfnWidth},
                             {"num_heads", kTinyTowerHeads},
                             {"num_position_embeddings", kTinyTableSide * kTinyTableSide},
                             {"out_hidden_size", model.width},
                             {"patch_size", kTinyPatch},
                             {"spatial_merge_size", 2}};
  for (const std::string key : {"image_mean", "image_std"}) {
    preprocessing[key] = file.metadata.reals("clip.vision." + key);
  }
}

void TinyCheckpoint::write(const std::filesystem::path& folder) const {
  json header = {{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (const auto& [name, entry] : tensors) {
    header[name] = {{"dtype", entry.type},
                    {"shape", entry.shape},
                    {"data_offsets", {data.size(), data.size() + entry.bytes.size()}}};
    data.append(reinterpret_cast<const char*>(entry.bytes.data()), entry.bytes.size());
  }
  const std::string text = header.dump();
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  write_file(folder / "model.safetensors", std::string(length.begin(), length.end()) + text + data);
  write_file(folder / "config.json", config.dump());
  write_file(folder / "preprocessor_config.json", preprocessing.dump());
  write_file(folder / "tokenizer.json", tokenizer.dump());
  write_file(folder / "tokenizer_config.json",
             R"({"bos_token": "<|endoftext|>", "eos_token": {"content": "<|im_end|>"}})");
}

}  // namespace lode::test
