#include "model/layout.hpp"

#include <algorithm>
#include <tuple>

namespace lode {
namespace {

/// The hyper-connection whose tensors begin with `stem`.
ReadWeights read_hyper_connection(TensorReader& reader, const Shape& shape, const std::string& stem,
                                  bool injects) {
  const int width = shape.residual_width();
  ReadWeights weights;
  weights.norm = reader.vector(stem + "_norm", width);
  if (injects) {
    std::tie(weights.down, weights.inject) =
        reader.matrices(stem + "_down_inject", width, {stem + "_down", shape.low_rank},
                        {stem + "_inject", shape.streams}, Use::kPrecise);
  } else {
    weights.down = reader.matrix(stem + "_down", width, shape.low_rank, Use::kPrecise);
  }
  weights.up = reader.matrix(stem + "_up", shape.low_rank, width, Use::kPrecise);
  return weights;
}

ReadWeights read_norm(TensorReader& reader, const Shape& shape, std::string_view name) {
  ReadWeights weights;
  weights.norm = reader.vector(name, shape.width);
  return weights;
}

NgramWeights read_ngram(TensorReader& reader, const Shape& shape) {
  const int width = shape.residual_width();
  return {.key = reader.matrix("ple_key", shape.width, width),
          .value = reader.matrix("ple_value", shape.width, shape.width),
          .key_norm = reader.vector("ple_norm_key", width),
          .query_norm = reader.vector("ple_norm_query", width),
          .conv_norm = reader.vector("ple_norm_conv", width),
          .conv = reader.vector("ple_conv1d", shape.ngram.taps, width)};
}

DeltaNetWeights read_delta_net(TensorReader& reader, const Shape& shape, int index) {
  const DeltaNetShape& net = shape.delta_net;
  const int values = net.value_heads * net.head_size;
  DeltaNetWeights weights;
  weights.index = index;
  std::tie(weights.qkv, weights.gate) = reader.matrices(
      "attn_qkv_gate", shape.width, {"attn_qkv", net.channels()}, {"attn_gate", values});
  std::tie(weights.beta, weights.alpha) = reader.matrices(
      "ssm_beta_alpha", shape.width, {"ssm_beta", net.value_heads}, {"ssm_alpha", net.value_heads});
  weights.conv = reader.vector("ssm_conv1d", net.taps, net.channels());
  weights.decay = reader.vector("ssm_a", net.value_heads);
  weights.decay_bias = reader.vector("ssm_dt.bias", net.value_heads);
  weights.norm = reader.vector("ssm_norm", net.head_size);
  weights.out = reader.matrix("ssm_out", values, shape.width);
  return weights;
}

IndexerWeights read_indexer(TensorReader& reader, const Shape& shape) {
  const int size = shape.indexer.head_size;
  return {.query = reader.matrix("indexer.q_proj", shape.width, shape.indexer.heads * size,
                                 Use::kPrecise),
          .key = reader.matrix("indexer.k_proj", shape.width, size, Use::kPrecise),
          .query_norm = reader.vector("indexer.q_norm", size),
          .key_norm = reader.vector("indexer.k_norm", size)};
}

AttentionWeights read_attention(TensorReader& reader, const Config& config, Mixer mixer,
                                int index) {
  const Shape& shape = config.shape;
  const AttentionShape& attention = shape.attention;
  const int queries = attention.query_heads * attention.head_size;
  const int keys = attention.kv_heads * attention.head_size;
  AttentionWeights weights;
  weights.index = index;
  weights.query = reader.matrix("attn_q", shape.width, attention.gated ? 2 * queries : queries);
  weights.key = reader.matrix("attn_k", shape.width, keys);
  weights.value = reader.matrix("attn_v", shape.width, keys);
  if (config.architecture.hybrid) {
    weights.query_norm = reader.vector("attn_q_norm", attention.head_size);
    weights.key_norm = reader.vector("attn_k_norm", attention.head_size);
  }
  if (mixer == Mixer::kIndexedAttention) weights.indexer = read_indexer(reader, shape);
  weights.out = reader.matrix("attn_output", queries, shape.width);
  return weights;
}

FeedForwardWeights read_feed_forward(TensorReader& reader, const Shape& shape,
                                     const std::string& suffix) {
  return {.gate = reader.matrix("ffn_gate" + suffix, shape.width, shape.ffn_width),
          .up = reader.matrix("ffn_up" + suffix, shape.width, shape.ffn_width),
          .down = reader.matrix("ffn_down" + suffix, shape.ffn_width, shape.width)};
}

ExpertWeights read_experts(TensorReader& reader, const Shape& shape, int index) {
  const ExpertShape& experts = shape.experts;
  ExpertWeights weights;
  weights.index = index;
  weights.router = reader.matrix("ffn_gate_inp", shape.width, experts.count, Use::kPrecise);
  weights.shared_router = reader.matrix("ffn_gate_inp_shexp", shape.width, 1, Use::kPrecise);
  std::tie(weights.gate, weights.up) =
      reader.stacks("ffn_gate_up_exps", shape.width, {"ffn_gate_exps", experts.width},
                    {"ffn_up_exps", experts.width}, experts.count);
  weights.down = reader.stack("ffn_down_exps", experts.width, shape.width, experts.count);
  const bool merged = reader.has("ffn_gate_up_exps");
  weights.frame =
      reader.frame(merged ? "ffn_gate_up_exps" : "ffn_gate_exps",
                   merged ? "ffn_gate_up_exps" : "ffn_up_exps", "ffn_down_exps", experts.count);
  weights.shared = read_feed_forward(reader, shape, "_shexp");
  return weights;
}

Block read_block(TensorReader& reader, const Config& config, int number, Mixer mixer) {
  const Shape& shape = config.shape;
  const Architecture& architecture = config.architecture;
  const auto delta_nets_before = static_cast<int>(
      std::count(config.layers.begin(), config.layers.begin() + number, Mixer::kDeltaNet));
  const auto read_input = [&](const std::string& hyper_connection, std::string_view norm) {
    return architecture.hyper_connections
               ? read_hyper_connection(reader, shape, hyper_connection, /*injects=*/true)
               : read_norm(reader, shape, norm);
  };

  reader.enter(number);
  Block block;
  if (number == config.ngram_layer) block.ngram = read_ngram(reader, shape);
  block.mixer_input = read_input("hc_attn", "attn_norm");
  if (mixer == Mixer::kDeltaNet) {
    block.mixer = read_delta_net(reader, shape, delta_nets_before);
  } else {
    block.mixer = read_attention(reader, config, mixer, number - delta_nets_before);
  }
  block.ffn_input = read_input("hc_ffn", architecture.hybrid ? "post_attention_norm" : "ffn_norm");
  if (architecture.experts) {
    block.ffn = read_experts(reader, shape, number);
  } else {
    block.ffn = read_feed_forward(reader, shape, "");
  }
  return block;
}

}  // namespace

Weights read_weights(TensorReader& reader, const Config& config) {
  const Shape& shape = config.shape;
  Weights weights;
  reader.enter({});
  const bool tied = !reader.has("output");
  weights.embedding =
      reader.matrix("token_embd", shape.width, shape.vocabulary, tied ? Use::kTied : Use::kLookup);
  for (int number = 0; const Mixer mixer : config.layers) {
    weights.blocks.push_back(read_block(reader, config, number++, mixer));
  }
  reader.enter({});
  weights.head_input = config.architecture.hyper_connections
                           ? read_hyper_connection(reader, shape, "output_hc", /*injects=*/false)
                           : read_norm(reader, shape, "output_norm");
  weights.head = tied ? weights.embedding : reader.matrix("output", shape.width, shape.vocabulary);
  return weights;
}

DraftLayer read_draft_layer(TensorReader& reader, const Config& config, const Weights& model) {
  const Shape& shape = config.shape;
  const auto own_or = [&](std::string_view name, Use use, const Matrix& shared) {
    return reader.has(name) ? reader.matrix(name, shape.width, shape.vocabulary, use) : shared;
  };

  DraftLayer draft;
  draft.block = read_block(reader, config, static_cast<int>(config.layers.size()),
                           config.draft.value_or(Mixer::kAttention));
  draft.join = {.embedding = own_or("nextn.embed_tokens", Use::kLookup, model.embedding),
                .projection = reader.matrix("nextn.eh_proj", 2 * shape.width, shape.width),
                .token_norm = reader.vector("nextn.enorm", shape.width),
                .hidden_norm = reader.vector("nextn.hnorm", shape.residual_width())};
  if (config.architecture.hyper_connections) {
    draft.head_input = read_hyper_connection(reader, shape, "nextn.hc_head", /*injects=*/false);
  } else if (reader.has("nextn.shared_head_norm")) {
    draft.head_input = read_norm(reader, shape, "nextn.shared_head_norm");
  } else {
    draft.head_input = model.head_input;
  }
  draft.head = own_or("nextn.shared_head_head", Use::kProduct, model.head);
  return draft;
}

}  // namespace lode
