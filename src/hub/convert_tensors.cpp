#include "hub/convert_tensors.hpp"

#include <fmt/core.h>

#include <cmath>

namespace lode {
namespace {

using enum Precision;

/// A checkpoint keeps the value heads of one key head together, and GGUF deals them out in turn.
/// A head is `size` places, and the first `skipped` places stay as they are.
Order deal_heads(int64_t key_heads, int64_t value_heads, int64_t size, int64_t skipped = 0) {
  return [=](int64_t place) {
    if (place < skipped) return place;
    const int64_t head = (place - skipped) / size;
    const int64_t source = head % key_heads * (value_heads / key_heads) + head / key_heads;
    return place + (source - head) * size;
  };
}

/// A llama checkpoint turns value i of a head with value i + d/2. GGUF puts the two side by side.
Order pair_halves(int64_t head_size) {
  return [=](int64_t place) {
    const int64_t i = place % head_size;
    return place - i + i / 2 + i % 2 * (head_size / 2);
  };
}

Rows reorder(Rows rows, Order order) {
  const int64_t count = rows.count;
  return pick_rows(std::move(rows), count, std::move(order));
}

/// Each function handles one part of the model. Its names are relative to two prefixes, one in the
/// checkpoint and one in the GGUF file.
class Converter {
 public:
  Converter(Checkpoint& checkpoint, Metadata& keys)
      : checkpoint_(checkpoint),
        keys_(keys),
        arch_(keys.string("general.architecture")),
        width_(size("embedding_length")),
        residual_(width_ * (hyper() ? size("hyper_connection.count") : 1)),
        layers_(size("block_count") - keys.integer(key("nextn_predict_layers"), 0)) {}

  std::vector<ConvertedTensor> main(bool tied) && {
    matrix("token_embd", "embed_tokens", size("vocab_size"), width_, kMedium);
    if (!tied || checkpoint_.has("lm_head")) {
      matrix("output", "lm_head", size("vocab_size"), width_, kMedium);
    }
    final_read("output_hc", "output_norm");
    for (int64_t layer = 0; layer < layers_; ++layer) {
      enter(fmt::format("layers.{}.", layer), fmt::format("blk.{}.", layer));
      if (layer == keys_.integer(key("ple.layers"), -1)) ngram();
      block((layer + 1) % keys_.integer(key("full_attention_interval"), 1) == 0);
    }
    return std::move(tensors_);
  }

  std::vector<ConvertedTensor> draft() && {
    enter("mtp.layers.0.", fmt::format("blk.{}.", layers_));
    block(true);
    enter("mtp.", to_ + "nextn.");
    norm("enorm", "pre_fc_norm_embedding", width_);
    norm("hnorm", "pre_fc_norm_hidden", residual_);
    add("eh_proj", kLowest,
        hyper() ? side_by_side(take("fc_embedding", {width_, width_}),
                               take("fc_hidden", {width_, width_}))
                : take("fc", {width_, 2 * width_}));
    final_read("hc_head", "shared_head_norm");
    return std::move(tensors_);
  }

 private:
  bool hyper() const { return arch_ == "qwen4exp"; }
  bool llama() const { return arch_ == "llama"; }
  std::string key(std::string_view name) const { return fmt::format("{}.{}", arch_, name); }
  int64_t size(std::string_view name) const { return keys_.integer(key(name)); }

  void enter(std::string from, std::string to) {
    from_ = std::move(from);
    to_ = std::move(to);
  }

  Rows take(const std::string& source, const Checkpoint::Extents& shape) {
    return checkpoint_.take(from_ + source, shape);
  }

  void add(const std::string& name, Precision precision, Rows rows, int64_t matrices = 1) {
    const char* suffix = name == "ssm_a" || name == "ssm_dt.bias" ? "" : ".weight";
    tensors_.push_back({to_ + name + suffix, precision, std::move(rows), matrices});
  }

  void matrix(const std::string& name, const std::string& source, int64_t rows, int64_t columns,
              Precision precision = kLowest) {
    add(name, precision, take(source, {rows, columns}));
  }

  /// Qwen checkpoints store a norm's weights less 1.
  void norm(const std::string& name, const std::string& source, int64_t length) {
    const Rows stored = take(source, {length});
    add(name, kExact, llama() ? stored : map_values(stored, [](float w) { return w + 1; }));
  }

  void mixer(const std::string& name, const std::string& source) {
    const int64_t rank = size("hyper_connection.low_rank");
    norm(name + "_norm", source + ".hc_norm", residual_);
    matrix(name + "_down", source + ".input_mix_weight_down", rank, residual_, kHigh);
    matrix(name + "_up", source + ".input_mix_weight_up", residual_, rank, kHigh);
  }

  void hyper_connection(const std::string& name, const std::string& source) {
    mixer(name, source);
    matrix(name + "_inject", source + ".block_inject_weight", residual_ / width_, residual_, kHigh);
  }

  void final_read(const std::string& mixer_name, const std::string& norm_name) {
    hyper() ? mixer(mixer_name, "hyper_connection_mixer") : norm(norm_name, "norm", width_);
  }

  void block(bool is_attention) {
    if (hyper()) {
      hyper_connection("hc_attn", "attn_hyper_connection");
      hyper_connection("hc_ffn", "mlp_hyper_connection");
    } else {
      norm("attn_norm", "input_layernorm", width_);
      norm(llama() ? "ffn_norm" : "post_attention_norm", "post_attention_layernorm", width_);
    }
    is_attention ? attention() : delta_net();
    if (is_attention && hyper()) indexer();
    if (keys_.has(key("expert_count"))) {
      experts();
    } else {
      feed_forward("", "mlp.", size("feed_forward_length"));
    }
  }

  void delta_net() {
    const int64_t key_heads = size("ssm.group_count");
    const int64_t heads = size("ssm.time_step_rank");
    const int64_t head_size = size("ssm.state_size");
    const int64_t inner = heads * head_size;
    const int64_t channels = inner + 2 * key_heads * head_size;
    const Order by_head = deal_heads(key_heads, heads, 1);
    const Order by_value = deal_heads(key_heads, heads, head_size);
    const Order by_channel = deal_heads(key_heads, heads, head_size, channels - inner);
    const auto part = [&](const std::string& name, const Checkpoint::Extents& shape) {
      return take("linear_attn." + name, shape);
    };
    add("attn_qkv", kLowest, reorder(part("in_proj_qkv", {channels, width_}), by_channel));
    add("attn_gate", kLowest, reorder(part("in_proj_z", {inner, width_}), by_value));
    add("ssm_alpha", kHigh, reorder(part("in_proj_a", {heads, width_}), by_head));
    add("ssm_beta", kHigh, reorder(part("in_proj_b", {heads, width_}), by_head));
    add("ssm_conv1d", kExact,
        reorder(part("conv1d", {channels, 1, size("ssm.conv_kernel")}), by_channel));
    const Rows decay = map_values(part("A_log", {heads}), [](float a) { return -std::exp(a); });
    add("ssm_a", kExact, pick_columns(decay, by_head));
    add("ssm_dt.bias", kExact, pick_columns(part("dt_bias", {heads}), by_head));
    add("ssm_norm", kExact, part("norm", {head_size}));  // the one norm that is stored as it is
    add("ssm_out", kLowest, pick_columns(part("out_proj", {width_, inner}), by_value));
  }

  void attention() {
    const int64_t head_size = size("attention.key_length");
    const int64_t inner = size("attention.head_count") * head_size;
    const int64_t kv = size("attention.head_count_kv") * head_size;
    if (llama()) {
      const Order paired = pair_halves(head_size);
      add("attn_q", kLowest, reorder(take("self_attn.q_proj", {inner, width_}), paired));
      add("attn_k", kLowest, reorder(take("self_attn.k_proj", {kv, width_}), paired));
    } else {
      matrix("attn_q", "self_attn.q_proj", 2 * inner, width_);
      matrix("attn_k", "self_attn.k_proj", kv, width_);
      norm("attn_q_norm", "self_attn.q_norm", head_size);
      norm("attn_k_norm", "self_attn.k_norm", head_size);
    }
    matrix("attn_v", "self_attn.v_proj", kv, width_);
    matrix("attn_output", "self_attn.o_proj", width_, inner);
  }

  void indexer() {
    const int64_t head_size = size("attention.indexer.key_length");
    const int64_t queries = size("attention.indexer.head_count") * head_size;
    const Rows both = take("self_attn.indexer.index_qk_proj", {queries + head_size, width_});
    add("indexer.q_proj", kHigh, pick_rows(both, queries, part_of_each(0, 0, queries)));
    add("indexer.k_proj", kHigh, pick_rows(both, head_size, part_of_each(0, queries, head_size)));
    norm("indexer.q_norm", "self_attn.indexer.q_layernorm", head_size);
    norm("indexer.k_norm", "self_attn.indexer.k_layernorm", head_size);
  }

  void feed_forward(const std::string& suffix, const std::string& source, int64_t inner) {
    matrix("ffn_gate" + suffix, source + "gate_proj", inner, width_);
    matrix("ffn_up" + suffix, source + "up_proj", inner, width_);
    matrix("ffn_down" + suffix, source + "down_proj", width_, inner);
  }

  /// A checkpoint has either two tensors for all experts, or three for each.
  void experts() {
    const int64_t count = size("expert_count");
    const int64_t inner = size("expert_feed_forward_length");
    matrix("ffn_gate_inp", "mlp.gate", count, width_, kExact);
    const auto add_stack = [&](const std::string& name, Rows rows) {
      add("ffn_" + name + "_exps", kLowest, std::move(rows), count);
    };
    const auto gather = [&](const std::string& name, const Checkpoint::Extents& shape) {
      std::vector<Rows> parts(count);
      for (int64_t expert = 0; expert < count; ++expert) {
        parts[expert] = take(fmt::format("mlp.experts.{}.{}_proj", expert, name), shape);
      }
      add_stack(name, stack_rows(std::move(parts)));
    };
    if (checkpoint_.has(from_ + "mlp.experts.0.gate_proj")) {
      gather("gate", {inner, width_});
      gather("up", {inner, width_});
      gather("down", {width_, inner});
    } else {
      const Rows both = take("mlp.experts.gate_up_proj", {count, 2 * inner, width_});
      add_stack("gate", pick_rows(both, count * inner, part_of_each(2 * inner, 0, inner)));
      add_stack("up", pick_rows(both, count * inner, part_of_each(2 * inner, inner, inner)));
      add_stack("down", take("mlp.experts.down_proj", {count, width_, inner}));
    }
    matrix("ffn_gate_inp_shexp", "mlp.shared_expert_gate", 1, width_, kExact);
    feed_forward("_shexp", "mlp.shared_expert.", size("expert_shared_feed_forward_length"));
  }

  void ngram() {
    matrix("ple_key", "ple.key_proj", residual_, width_);
    matrix("ple_value", "ple.value_proj", width_, width_);
    for (const std::string name : {"norm_key", "norm_query", "norm_conv"}) {
      norm("ple_" + name, "ple." + name, residual_);
    }
    add("ple_conv1d", kExact, take("ple.conv1d", {residual_, 1, size("ple.conv_kernel")}));

    const std::string table = from_ + "ple.ple_embedding.";
    const int64_t columns = size("embedding_length_per_layer_input");
    const auto copy = [&](std::string_view name, const char* source, int64_t count) {
      keys_.set_integers(key(name), checkpoint_.take_integers(table + source, count),
                         ValueType::kU64);
    };
    copy("ple.layer_multipliers", "layer_multipliers", size("ple.ngram_size"));
    copy("ple.head_vocab_sizes", "ngram_heads_vocab_sizes", width_ / columns);
    copy("ple.head_offsets", "ngram_heads_offsets", width_ / columns);

    // Taking shards until they cover the last head's rows tells which one is missing, if any.
    const auto last = [&](std::string_view name) {
      return static_cast<uint64_t>(keys_.integers(key(name)).back());
    };
    const uint64_t needed = last("ple.head_offsets") + last("ple.head_vocab_sizes");
    std::vector<Rows> shards;
    for (uint64_t rows = 0;; rows += shards.back().count) {
      const std::string shard = fmt::format("{}ngram_embedding.shard_{}", table, shards.size());
      if (!shards.empty() && rows >= needed && !checkpoint_.has(shard)) break;
      shards.push_back(checkpoint_.take(shard, {checkpoint_.length_of(shard), columns}));
    }
    tensors_.push_back({"per_layer_token_embd.weight", kLowest, stack_rows(std::move(shards))});
  }

  Checkpoint& checkpoint_;
  Metadata& keys_;
  std::string arch_;
  int64_t width_, residual_, layers_;
  std::string from_, to_;
  std::vector<ConvertedTensor> tensors_;
};

}  // namespace

std::vector<ConvertedTensor> convert_main_tensors(Checkpoint& checkpoint, Metadata& keys,
                                                  bool tied) {
  return Converter(checkpoint, keys).main(tied);
}

std::vector<ConvertedTensor> convert_draft_tensors(Checkpoint& checkpoint, Metadata& keys) {
  return Converter(checkpoint, keys).draft();
}

}  // namespace lode
