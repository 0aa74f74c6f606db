#include "support/tiny_weights.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"
#include "formats/gguf.hpp"
#include "formats/types/floats.hpp"
#include "support/random.hpp"

namespace lode::test {
namespace {

constexpr float kInputOutlier = 0x1p10F;
constexpr float kHiddenOutlier = 0x1p17F;

/// Multiplies one channel in 64 by `factor`. Channels are counted anew every `period` places.
struct Outliers {
  float factor = 1;
  int period = 1;

  float operator()(size_t place) const { return place % period % 64 == 7 ? factor : 1; }
  Outliers undone() const { return {1 / factor, period}; }
};

/// How to draw a tensor: `mean + deviation * normal`, times the outliers of its row and column.
struct Recipe {
  WeightType type = WeightType::F32;
  float mean = 0;
  float deviation = 1;
  Outliers columns{};
  Outliers rows{};
};

/// The nearest number that F16 and BF16 both hold.
float storable(float value) {
  return bf16_to_float(float_to_bf16(std::nearbyint(value * 0x1p20F) * 0x1p-20F));
}

/// Draws the tensors whose names start with one prefix.
class Builder {
 public:
  Builder(const TinyModel& model, std::string prefix)
      : m_(model), prefix_(std::move(prefix)), input_(outliers(kInputOutlier, model.width)) {}

  TinyTensors globals() && {
    const float head = 2.5F / std::sqrt(static_cast<float>(m_.width));
    draw("token_embd", {m_.width, m_.vocabulary}, {m_.type, 0, m_.tied ? head : 1});
    if (!m_.tied) draw("output", {m_.width, m_.vocabulary}, {m_.type, 0, head});
    final_read("output_hc", "output_norm");
    if (hyper()) {
      const auto sizes = ngram_head_sizes(m_);
      const auto rows = static_cast<int>(std::reduce(sizes.begin(), sizes.end()));
      draw("per_layer_token_embd", {m_.width / static_cast<int>(sizes.size()), round_up(rows, 128)},
           {m_.type});
    }
    return std::move(tensors_);
  }

  TinyTensors block(int index) && {
    if (hyper() && index == m_.ngram_layer && index < m_.layers) ngram();
    branch_read("hc_attn", "attn_norm");
    is_attention_block(m_, index) ? attention() : delta_net();
    branch_read("hc_ffn", m_.arch == Arch::kLlama ? "ffn_norm" : "post_attention_norm");
    if (hyper() || m_.arch == Arch::kQwen35Moe) {
      experts();
    } else {
      feed_forward("", m_.ffn_width, {});
    }
    if (index == m_.layers) join();
    if (m_.merged && m_.arch != Arch::kLlama) merge_all();
    return std::move(tensors_);
  }

  TinyTensors tower() && {
    constexpr int kWidth = kTinyTowerWidth;
    for (const char* frame : {"v.patch_embd", "v.patch_embd.weight.1"}) {
      draw(frame, {kTinyPatch, kTinyPatch, 3, kWidth}, {WeightType::F32, 0, 0.04F});
    }
    norm("v.patch_embd.bias", kWidth, 0);
    draw("v.position_embd", {kWidth, kTinyTableSide * kTinyTableSide}, {});
    for (int block = 0; block < kTinyTowerBlocks; ++block) {
      const std::string prefix = fmt::format("v.blk.{}.", block);
      layer_norm(prefix + "ln1");
      affine(prefix + "attn_qkv", kWidth, 3 * kWidth);
      affine(prefix + "attn_out", kWidth, kWidth);
      layer_norm(prefix + "ln2");
      affine(prefix + "ffn_up", kWidth, kTinyTowerFfnWidth);
      affine(prefix + "ffn_down", kTinyTowerFfnWidth, kWidth);
    }
    layer_norm("v.post_ln");
    affine("mm.0", 4 * kWidth, 4 * kWidth);
    affine("mm.2", 4 * kWidth, m_.width);
    return std::move(tensors_);
  }

 private:
  bool hyper() const { return m_.arch == Arch::kQwen4Exp; }
  int residual() const { return hyper() ? m_.streams * m_.width : m_.width; }
  Outliers outliers(float factor, int period) const { return {m_.outliers ? factor : 1, period}; }

  std::string full_name(const std::string& name) const {
    const bool whole = name == "ssm_a" || name.ends_with(".bias") || name.ends_with(".weight.1");
    return prefix_ + name + (whole ? "" : ".weight");
  }

  void draw(const std::string& name, const std::vector<int>& shape, Recipe recipe) {
    Random random(m_.seed, full_name(name));
    if (m_.types.contains(full_name(name))) recipe.type = m_.types.at(full_name(name));
    const size_t count = TensorInfo{name, recipe.type, shape}.weights();
    if (shape[0] % type_info(recipe.type).block_weights != 0) recipe.type = WeightType::IQ4_NL;
    TinyTensor& tensor = tensors_[full_name(name)] = {recipe.type, shape, {}};
    if (m_.outliers && recipe.type != WeightType::F32 && recipe.type != WeightType::BF16) {
      fail("outliers need F32 or BF16 weights, found {}", type_info(recipe.type).name);
    }
    if (type_info(recipe.type).quantised()) {
      tensor.bytes = random_weights(recipe.type, count, recipe.deviation, random);
      return;
    }
    std::vector<float> values = random.normals(count, recipe.deviation);
    for (size_t i = 0; i < count; ++i) values[i] = storable(recipe.mean + values[i]);
    for (size_t i = 0; m_.outliers && i < count; ++i) {
      values[i] *= recipe.columns(i % shape[0]) * recipe.rows(i / shape[0]);
    }
    tensor.bytes = encode_floats(recipe.type, values);
  }

  /// A matrix that multiplies its input's RMS by `gain`. `in` and `out` are the outliers that its
  /// input has, and that its output is to have.
  void matrix(const std::string& name, WeightType type, const std::vector<int>& shape, float gain,
              Outliers in = {}, Outliers out = {}) {
    draw(name, shape, {type, 0, gain / std::sqrt(static_cast<float>(shape[0])), in.undone(), out});
  }

  void norm(const std::string& name, int size, float mean = 1, Outliers out = {}) {
    draw(name, {size}, {WeightType::F32, mean, 0.3F, out});
  }

  void layer_norm(const std::string& name) {
    norm(name, kTinyTowerWidth);
    norm(name + ".bias", kTinyTowerWidth, 0);
  }

  void affine(const std::string& name, int columns, int rows) {
    matrix(name, columns % 32 == 0 ? m_.type : WeightType::F16, {columns, rows}, 1.5F);
    norm(name + ".bias", rows, 0);
  }

  void mixer(const std::string& name, Outliers out) {
    norm(name + "_norm", residual(), 1.7F, out);
    matrix(name + "_down", m_.precise_type, {residual(), m_.low_rank}, 3, out);
    matrix(name + "_up", m_.precise_type, {m_.low_rank, residual()}, 2);
  }

  void branch_read(const std::string& mixer_name, const std::string& norm_name) {
    if (!hyper()) return norm(norm_name, m_.width, 1, input_);
    mixer(mixer_name, input_);
    matrix(mixer_name + "_inject", m_.precise_type, {residual(), m_.streams}, 2, input_);
  }

  void final_read(const std::string& mixer_name, const std::string& norm_name) {
    hyper() ? mixer(mixer_name, {}) : norm(norm_name, m_.width);
  }

  void delta_net() {
    const int heads = m_.delta_value_heads;
    const int inner = heads * m_.delta_head_size;
    const int channels = inner + 2 * m_.delta_key_heads * m_.delta_head_size;
    matrix("attn_qkv", m_.type, {m_.width, channels}, 1, input_);
    matrix("attn_gate", m_.type, {m_.width, inner}, 1, input_);
    matrix("ssm_alpha", m_.precise_type, {m_.width, heads}, 1, input_);
    matrix("ssm_beta", m_.precise_type, {m_.width, heads}, 1.5F, input_);
    matrix("ssm_conv1d", WeightType::F32, {kTinyTaps, channels}, 1);
    matrix("ssm_out", m_.type, {inner, m_.width}, 1);
    norm("ssm_norm", m_.delta_head_size);
    draw("ssm_dt.bias", {heads}, {WeightType::F32, -0.7F, 0.7F});

    // The heads remember from one token to hundreds.
    Random random(m_.seed, full_name("ssm_a"));
    std::vector<float> decay(heads);
    for (int head = 0; head < heads; ++head) {
      decay[head] = -std::ldexp(1 + random.uniform(), head * 3 % 8 - 6);
    }
    tensors_[full_name("ssm_a")] = {
        WeightType::F32, {heads}, encode_floats(WeightType::F32, decay)};
  }

  void attention() {
    const bool qwen = m_.arch != Arch::kLlama;
    const int inner = m_.query_heads * m_.head_size;
    const int kv = m_.kv_heads * m_.head_size;
    const Outliers values = outliers(kInputOutlier, m_.head_size);
    matrix("attn_q", m_.type, {m_.width, qwen ? 2 * inner : inner}, qwen ? 1 : 1.7F, input_);
    matrix("attn_k", m_.type, {m_.width, kv}, 1, input_);
    matrix("attn_v", m_.type, {m_.width, kv}, 1, input_, values);
    matrix("attn_output", m_.type, {inner, m_.width}, qwen ? 2.5F : 0.4F, values);
    if (!qwen) return;
    norm("attn_q_norm", m_.head_size, 1.7F);
    norm("attn_k_norm", m_.head_size);
    if (!hyper()) return;
    const int size = kTinyIndexerHeadSize;
    matrix("indexer.q_proj", m_.precise_type, {m_.width, m_.indexer_heads * size}, 1, input_);
    matrix("indexer.k_proj", m_.precise_type, {m_.width, size}, 1, input_);
    norm("indexer.q_norm", size);
    norm("indexer.k_norm", size);
  }

  /// `stack` is empty, or the number of experts.
  void feed_forward(const std::string& suffix, int size, const std::vector<int>& stack) {
    const auto stacked = [&](std::vector<int> shape) {
      shape.append_range(stack);
      return shape;
    };
    const Outliers hidden = outliers(kHiddenOutlier, size);
    matrix("ffn_gate" + suffix, m_.type, stacked({m_.width, size}), 1, input_);
    matrix("ffn_up" + suffix, m_.type, stacked({m_.width, size}), 1, input_, hidden);
    matrix("ffn_down" + suffix, m_.type, stacked({size, m_.width}), 1.2F, hidden);
  }

  void experts() {
    matrix("ffn_gate_inp", m_.precise_type, {m_.width, m_.experts}, 2, input_);
    matrix("ffn_gate_inp_shexp", WeightType::F32, {m_.width}, 1.5F, input_);
    feed_forward("_exps", m_.expert_width, {m_.experts});
    feed_forward("_shexp", m_.ffn_width, {});
  }

  void ngram() {
    matrix("ple_key", m_.type, {m_.width, residual()}, 1);
    matrix("ple_value", m_.type, {m_.width, m_.width}, 1);
    matrix("ple_conv1d", m_.outliers ? WeightType::F32 : WeightType::F16, {kTinyTaps, residual()},
           1);
    for (const char* name : {"ple_norm_key", "ple_norm_query", "ple_norm_conv"}) {
      norm(name, residual());
    }
  }

  void join() {
    norm("nextn.enorm", m_.width);
    norm("nextn.hnorm", residual());
    matrix("nextn.eh_proj", m_.type, {2 * m_.width, m_.width}, 1);
    final_read("nextn.hc_head", "nextn.shared_head_norm");
  }

  /// Stacks the rows of two tensors, expert by expert, if this block has them.
  void merge(const std::string& name, const std::string& first, const std::string& second) {
    const auto top = tensors_.extract(full_name(first));
    const auto bottom = tensors_.extract(full_name(second));
    if (!top) return;
    TinyTensor& merged = tensors_[full_name(name)] = {top.mapped().type, top.mapped().shape, {}};
    merged.shape[1] += bottom.mapped().shape[1];
    const int count = merged.shape.size() > 2 ? merged.shape[2] : 1;
    for (int i = 0; i < count; ++i) {
      for (const auto* bytes : {&top.mapped().bytes, &bottom.mapped().bytes}) {
        const auto part =
            std::span(*bytes).subspan(bytes->size() / count * i, bytes->size() / count);
        merged.bytes.append_range(part);
      }
    }
  }

  void merge_all() {
    merge("hc_attn_down_inject", "hc_attn_down", "hc_attn_inject");
    merge("hc_ffn_down_inject", "hc_ffn_down", "hc_ffn_inject");
    merge("attn_qkv_gate", "attn_qkv", "attn_gate");
    merge("ssm_beta_alpha", "ssm_beta", "ssm_alpha");
    merge("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps");
  }

  const TinyModel& m_;
  std::string prefix_;
  Outliers input_;  // of every branch
  TinyTensors tensors_;
};

}  // namespace

TinyTensors global_tensors(const TinyModel& model) { return Builder(model, "").globals(); }

TinyTensors block_tensors(const TinyModel& model, int block) {
  return Builder(model, fmt::format("blk.{}.", block)).block(block);
}

TinyTensors tower_tensors(const TinyModel& model) { return Builder(model, "").tower(); }

std::vector<int64_t> ngram_head_sizes(const TinyModel& model) {
  std::vector<int64_t> sizes((kTinyNgramOrder - 1) * model.heads_per_ngram);
  std::ranges::generate(sizes, [size = 199]() mutable { return size += 2; });
  return sizes;
}

bool is_attention_block(const TinyModel& model, int block) {
  return model.arch == Arch::kLlama || block == model.layers ||
         (block + 1) % model.attention_interval == 0;
}

}  // namespace lode::test
