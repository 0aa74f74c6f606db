#include "support/oracle.hpp"

#include <cstring>
#include <iterator>
#include <sstream>

#include "base/error.hpp"
#include "base/file.hpp"
#include "support/folders.hpp"

namespace lode::test {
namespace {

std::vector<Token> read_tokens(const std::filesystem::path& path) {
  std::istringstream text(read_file(path));
  return {std::istream_iterator<Token>(text), {}};
}

std::vector<float> read_floats(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), values.size() * sizeof(float));
  return values;
}

TinyModel with_outliers(TinyModel model) {
  model.outliers = true;
  return model;
}

TinyModel stored_otherwise(TinyModel model) {
  model.type = model.precise_type = WeightType::F16;
  model.merged = true;
  model.shards = 3;
  if (model.draft != Draft::kNone) {
    model.draft = model.draft == Draft::kInFile ? Draft::kSidecar : Draft::kInFile;
  }
  return model;
}

TinyModel with_odd_sizes(TinyModel model) {
  model.seed = 2;
  model.type = model.precise_type = WeightType::F32;
  model.vocabulary = 317;
  model.width = 192;
  model.attention_interval = 2;
  model.query_heads = 3;
  model.kv_heads = model.arch == Arch::kQwen35 ? 3 : 1;
  model.delta_key_heads = model.arch == Arch::kQwen35Moe ? 1 : 3;
  model.delta_value_heads = 3;
  model.ffn_width = 160;
  model.experts = 7;
  model.experts_used = 2;
  model.expert_width = 96;
  model.low_rank = 96;
  model.indexer_budget = 16;
  model.ngram_layer = 2;
  model.heads_per_ngram = 3;
  model.tied = !model.tied;
  return model;
}

std::vector<Fixture> make_fixtures() {
  std::vector<Fixture> all;
  for (const Arch arch : {Arch::kQwen4Exp, Arch::kQwen35Moe, Arch::kQwen35, Arch::kLlama}) {
    const TinyModel model = TinyModel::of(arch);
    const std::string name = model.arch_name();
    all.push_back({name, model, name});
    all.push_back({name + "_outliers", with_outliers(model), name});
    all.push_back({name + "_merged", stored_otherwise(model), name});
    all.push_back({name + "_odd", with_odd_sizes(model), name + "_odd"});
  }
  return all;
}

}  // namespace

Oracle Fixture::oracle() const {
  const std::filesystem::path folder = data_folder() / "oracle" / recording;
  return {
      model.vocabulary, read_tokens(folder / "tokens.txt"), read_floats(folder / "logits.f32"),
      model.arch == Arch::kLlama ? std::vector<float>{} : read_floats(folder / "mtp_logits.f32"),
      exists(folder / "greedy.txt") ? read_tokens(folder / "greedy.txt") : std::vector<Token>{}};
}

const std::vector<Fixture>& fixtures() {
  static const std::vector<Fixture> all = make_fixtures();
  return all;
}

const Fixture& fixture(std::string_view name) {
  for (const Fixture& candidate : fixtures()) {
    if (candidate.name == name) return candidate;
  }
  fail("there is no fixture named {}: see tests/support/oracle.hpp", name);
}

}  // namespace lode::test
