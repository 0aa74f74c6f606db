#include "hub/convert_config.hpp"

#include <fmt/core.h>

namespace lode {
namespace {

constexpr int64_t kMostLayers = 1024;

std::string architecture_of(const Settings& model_type) {
  std::string_view type = model_type.text();
  if (type.ends_with("_text")) type = type.substr(0, type.rfind('_'));
  if (type == "qwen4_exp") return "qwen4exp";
  if (type == "qwen3_5_moe") return "qwen35moe";
  if (type == "qwen3_5") return "qwen35";
  if (type == "llama") return "llama";
  model_type.refuse("qwen4_exp, qwen3_5_moe, qwen3_5 or llama");
}

void expect_if_set(const Settings& setting, std::string_view text) {
  if (setting && setting.text() != text) setting.refuse(text);
}

class Translator {
 public:
  Translator(Settings config, std::string arch, bool with_draft, Metadata& keys)
      : config_(std::move(config)), arch_(std::move(arch)), with_draft_(with_draft), keys_(keys) {}

  void run() {
    common();
    if (arch_ != "llama") delta_net();
    if (arch_ == "llama" || arch_ == "qwen35") {
      copy("feed_forward_length", "intermediate_size");
    } else {
      experts();
    }
    if (arch_ == "qwen4exp") {
      copy("hyper_connection.count", "hc_count");
      copy("hyper_connection.low_rank", "hc_lowrank");
      expect_if_set(config_["output_gate_type"], "sigmoid");
      indexer();
      ngram();
    }
  }

 private:
  std::string key(std::string_view name) const { return fmt::format("{}.{}", arch_, name); }

  int64_t set(std::string_view name, int64_t value) {
    keys_.set_integer(key(name), value);
    return value;
  }

  int64_t copy(std::string_view name, const std::string& setting) {
    return set(name, config_[setting].count());
  }

  Settings rope(const std::string& name) const {
    return config_["rope_parameters"][name] | config_["rope_scaling"][name] | config_[name];
  }

  void common() {
    expect_if_set(config_["hidden_act"], "silu");
    expect_if_set(rope("rope_type") | config_["rope_scaling"]["type"], "default");
    layers_ = config_["num_hidden_layers"].count();
    if (layers_ > kMostLayers)
      config_["num_hidden_layers"].refuse(fmt::format("at most {}", kMostLayers));
    set("block_count", layers_ + (with_draft_ ? 1 : 0));
    if (with_draft_) set("nextn_predict_layers", 1);
    copy("context_length", "max_position_embeddings");
    copy("vocab_size", "vocab_size");
    const int64_t width = copy("embedding_length", "hidden_size");
    const int64_t heads = copy("attention.head_count", "num_attention_heads");
    set("attention.head_count_kv",
        (config_["num_key_value_heads"] | config_["num_attention_heads"]).count());
    const int64_t head_size = config_["head_dim"] ? config_["head_dim"].count() : width / heads;
    if (head_size == 0 || head_size % 2 != 0) config_["head_dim"].refuse("an even number");
    set("attention.key_length", head_size);
    set("attention.value_length", head_size);
    keys_.set_real(key("attention.layer_norm_rms_epsilon"), config_["rms_norm_eps"].real());
    keys_.set_real(key("rope.freq_base"), rope("rope_theta").real());

    const Settings turning = rope("partial_rotary_factor");
    const double share = arch_ == "llama" ? 1 : turning.real();
    if (share <= 0 || share > 1) turning.refuse("above 0 and at most 1");
    set("rope.dimension_count", static_cast<int64_t>(share * static_cast<double>(head_size)));
  }

  void delta_net() {
    MetadataValue::Integers sections;
    for (const Settings& section : rope("mrope_section").items())
      sections.push_back(section.count(0));
    sections.resize(4);
    keys_.set_integers(key("rope.dimension_sections"), sections);

    const int64_t size = copy("ssm.state_size", "linear_key_head_dim");
    const int64_t key_heads = copy("ssm.group_count", "linear_num_key_heads");
    const int64_t value_heads = copy("ssm.time_step_rank", "linear_num_value_heads");
    if (const Settings other = config_["linear_value_head_dim"]; other.count() != size) {
      other.refuse("equal to linear_key_head_dim");
    }
    if (value_heads % key_heads != 0) {
      config_["linear_num_value_heads"].refuse("a multiple of linear_num_key_heads");
    }
    set("ssm.inner_size", value_heads * size);
    copy("ssm.conv_kernel", "linear_conv_kernel_dim");

    const std::vector<Settings> kinds = config_["layer_types"].items();
    const auto recurrent = [](const Settings& kind) { return kind.text() == "linear_attention"; };
    int64_t interval = kinds.empty() ? config_["full_attention_interval"].count() : 1;
    while (interval <= std::ssize(kinds) && recurrent(kinds[interval - 1])) ++interval;
    for (int64_t layer = 0; layer < std::ssize(kinds); ++layer) {
      if (recurrent(kinds[layer]) == ((layer + 1) % interval == 0)) {
        config_["layer_types"].refuse("attention at one regular interval");
      }
    }
    interval_ = set("full_attention_interval", interval);
  }

  void experts() {
    copy("expert_count", "num_experts");
    copy("expert_used_count", "num_experts_per_tok");
    copy("expert_feed_forward_length", "moe_intermediate_size");
    copy("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
    if (const Settings normalised = config_["norm_topk_prob"];
        normalised && !normalised.is_true()) {
      normalised.refuse("true");
    }
  }

  void indexer() {
    copy("attention.indexer.head_count", "indexer_n_heads");
    copy("attention.indexer.key_length", "indexer_head_dim");
    copy("attention.indexer.top_k", "indexer_budget");
    MetadataValue::Integers ratios(layers_ + (with_draft_ ? 1 : 0));  // the draft layer is dense
    for (int64_t layer = interval_ - 1; layer < layers_; layer += interval_) {
      ratios[layer] = config_["indexer_compress_ratio"].count();
    }
    keys_.set_integers(key("attention.compress_ratios"), ratios);
  }

  void ngram() {
    const Settings ids = config_["ple_layer_ids"];  // counted from 1
    if (ids.items().empty()) return;
    const int64_t layer = ids.items().front().count() - 1;
    if (ids.items().size() > 1 || layer >= layers_) ids.refuse("at most one of the layers");
    keys_.set_integers(key("ple.layers"), {layer});
    const int64_t order = set("ple.ngram_size", config_["ngram_size"].count(2));
    const int64_t heads = (order - 1) * copy("ple.heads_per_ngram", "heads_per_ngram");
    const Settings width = config_["hidden_size"];
    if (width.count() % heads != 0) width.refuse("a multiple of the number of n-gram heads");
    set("embedding_length_per_layer_input", width.count() / heads);
    copy("ple.conv_kernel", "ple_conv_kernel_size");
    const Settings ends = config_["eos_token_id"];
    set("ple.eos_token_id", (ends.items().empty() ? ends : ends.items().front()).count(0));
  }

  Settings config_;
  std::string arch_;
  bool with_draft_;
  Metadata& keys_;
  int64_t layers_ = 0;
  int64_t interval_ = 1;
};

}  // namespace

std::string convert_config(const Settings& config, bool with_draft, Metadata& keys) {
  std::string arch = architecture_of(config["model_type"]);
  keys.set_string("general.architecture", arch);
  Translator(config["text_config"] | config, arch, with_draft, keys).run();
  if (const Settings image = config["image_token_id"]; image && keys.has(arch + ".ple.layers")) {
    keys.set_integer(arch + ".ple.image_token_id", image.count(0));
  }
  return arch;
}

void convert_sampling(const Settings& generation, Metadata& keys) {
  if (const Settings temperature = generation["temperature"]) {
    keys.set_real("general.sampling.temp", temperature.real());
  }
  if (const Settings top_p = generation["top_p"]) {
    keys.set_real("general.sampling.top_p", top_p.real());
  }
  if (const Settings top_k = generation["top_k"]) {
    keys.set_integer("general.sampling.top_k", top_k.count(0), ValueType::kI32);
  }
}

}  // namespace lode
