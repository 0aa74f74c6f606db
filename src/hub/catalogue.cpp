#include "hub/catalogue.hpp"

#include <algorithm>
#include <utility>

#include "base/strings.hpp"
#include "formats/gguf.hpp"

namespace lode {
namespace {

struct Content {
  uint64_t bytes;
  std::string_view sha256;
};

struct Repository {
  std::string_view name;
  std::string_view revision;

  RemoteFile file(std::string path, Content content) const {
    return {std::string(name), std::string(revision), std::move(path), content.bytes,
            std::string(content.sha256)};
  }
};

constexpr Repository kGsq{"ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF",
                          "ed59f92082b1e93c0e96d60a8b11aab089b52f09"};
constexpr Repository kCoder{"ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-Coder-GGUF",
                            "5348543e0147355ac9cbcb031184a3546350988e"};
constexpr Repository kSwift{"ukisai/Swift-1.5-Qwen3.8-Flash-Next-GSQ-RCO-GGUF",
                            "b22d729eae29b5796f76fb70f91aef549b9fc52c"};
constexpr Repository kUnsloth{"unsloth/Qwen3.8-Flash-Next-GGUF",
                              "38bb39ee97821de2c9009abb7e93950eec396e66"};
constexpr Repository kUnslothDraft{kUnsloth.name, "766911a6b7369840a91dbcd95f9f997acaab6cd6"};
constexpr Repository kGyro{"agentionai/Qwen3.8-Flash-Next-Gyro-GGUF",
                           "1ada08422e404aca51ab9df665f089f34c419c6b"};
constexpr Repository kNvfp4{"Maximilian228/Qwen3.8-Flash-Next-NVFP4-GPTQ-Strata",
                            "640a1db97446ddd5e89d2b70ecd0297987192c93"};
constexpr Repository kQwen36{"unsloth/Qwen3.6-35B-A3B-MTP-GGUF",
                             "5bc3e238d916f48a861bac2f8a1990a0e9b7e98d"};
constexpr Repository kSmolLm{"HuggingFaceTB/SmolLM2-135M-Instruct",
                             "12fd25f77366fa6b3b4b768ec3050bf629380bac"};

/// Flash-Next's n-gram table, as a shard of its own. Most other packs hold one of the same size.
constexpr Content kTable{28'800'138'432,
                         "316b46f3a2dbd68c900f43136ab9449f9dcc3725dfd8c794847c204bc161e113"};
constexpr Content kDraft{4'137'429'120,
                         "58a47d6a216307e9b97172d5bfdc3436a8994b632f5e436b9bb6edf8951da8d1"};
constexpr Content kTower{907'543'008,
                         "b1a82259702816a5330d7bd7607cd9676b11780e79ff7348c21103ff3ce49bd0"};
constexpr Content kSwiftTower{907'543'520,
                              "cd1140f4abba943ce8d9fa92fed8407e389954d26907efde7b72153c75bd8a60"};
constexpr Content kQwen36Tower{899'283'584,
                               "71f3cbc1f7cc0f30d09d41cfa924c0060827ebc33bf15ace7e86661e856f0160"};
constexpr uint64_t kDraftExpertBytes = 2'673'868'800;
constexpr uint64_t kDraftDenseBytes = 102'000'000;  // its embedding and head are the model's
constexpr uint64_t kMegabyte = 1'000'000;
constexpr int kQwenContext = 262'144;

// Each has the sizes that decide how much memory the model takes, its draft layer included.
constexpr Shape kFlashNextShape{
    .width = 2560,
    .streams = 4,
    .low_rank = 320,
    .vocabulary = 248'320,
    .ffn_width = 640,
    .attention = {.layers = 13,
                  .query_heads = 24,
                  .kv_heads = 2,
                  .head_size = 256,
                  .rope_size = 64,
                  .gated = true},
    .indexer = {.heads = 4, .head_size = 128, .block_size = 4, .budget = 2048},
    .delta_net = {.layers = 36, .key_heads = 16, .value_heads = 48, .head_size = 128, .taps = 4},
    .experts = {.count = 512, .used = 10, .width = 640},
    .ngram = {.order = 3, .heads = 16, .taps = 4}};
constexpr Shape kQwen36Shape{
    .width = 2048,
    .vocabulary = 248'320,
    .ffn_width = 512,
    .attention = {.layers = 11,
                  .query_heads = 16,
                  .kv_heads = 2,
                  .head_size = 256,
                  .rope_size = 64,
                  .gated = true},
    .indexer = {},
    .delta_net = {.layers = 30, .key_heads = 16, .value_heads = 32, .head_size = 128, .taps = 4},
    .experts = {.count = 256, .used = 8, .width = 512},
    .ngram = {}};
constexpr Shape kSmolLmShape{
    .width = 576,
    .vocabulary = 49'152,
    .ffn_width = 1536,
    .attention = {.layers = 30, .query_heads = 9, .kv_heads = 3, .head_size = 64, .rope_size = 64},
    .indexer = {},
    .delta_net = {},
    .experts = {},
    .ngram = {}};

std::vector<RemoteFile> shards(const Repository& repository, const std::string& stem,
                               std::initializer_list<Content> contents) {
  std::vector<RemoteFile> files;
  for (int index = 0; const Content& content : contents) {
    const auto path = shard_path(stem, index++, static_cast<int>(contents.size()));
    files.push_back(repository.file(path.generic_string(), content));
  }
  return files;
}

std::vector<RemoteFile> gsq(const Repository& repository, const std::string& quant, Content first) {
  return shards(repository, quant + "/Qwen3.8-Flash-Next-GSQ-RCO-" + quant, {first, kTable});
}

/// Every pack of Flash-Next takes this one, apart from Swift's.
RemoteFile flash_next_tower() { return kGsq.file("mmproj-Qwen3.8-Flash-Next-BF16.gguf", kTower); }

/// The tower stays in its file, so it adds nothing to the outline.
CatalogueEntry without_draft(Release release, uint64_t expert_bytes, uint64_t token_mb,
                             const RemoteFile& tower = flash_next_tower()) {
  const uint64_t dense_bytes = release.bytes() - kTable.bytes - expert_bytes;
  release.files.push_back(tower);
  return {std::move(release),
          {kFlashNextShape, kQwenContext, expert_bytes, dense_bytes, token_mb * kMegabyte,
           kTable.bytes}};
}

CatalogueEntry flash_next(std::string name, std::vector<RemoteFile> files, uint64_t expert_bytes,
                          uint64_t token_mb, const RemoteFile& tower = flash_next_tower()) {
  CatalogueEntry entry =
      without_draft({std::move(name), std::move(files)}, expert_bytes, token_mb, tower);
  entry.release.files.push_back(kUnslothDraft.file("MTP/mtp-Qwen3.8-Flash-Next-Q8_0.gguf", kDraft));
  entry.outline.expert_bytes += kDraftExpertBytes;
  entry.outline.dense_bytes += kDraftDenseBytes;
  return entry;
}

CatalogueEntry by_name_only(CatalogueEntry entry) {
  entry.is_general = false;
  return entry;
}

CatalogueEntry swift(const std::string& quant, Content first, Content second, uint64_t expert_bytes,
                     uint64_t token_mb) {
  return by_name_only(flash_next(
      "swift:" + lower_case(quant),
      shards(kSwift, "Swift-Qwen3.8-Flash-Next-GSQ-RCO-" + quant, {first, second}), expert_bytes,
      token_mb, kSwift.file("mmproj-Swift-Qwen3.8-Flash-Next-BF16.gguf", kSwiftTower)));
}

CatalogueEntry with_table(CatalogueEntry entry, uint64_t bytes) {
  entry.outline.dense_bytes -= bytes - std::exchange(entry.outline.table_bytes, bytes);
  return entry;
}

CatalogueEntry gyro(const std::string& size, const std::string& label, Content content,
                    uint64_t expert_bytes, uint64_t table_bytes, uint64_t token_mb) {
  const std::string path = "Qwen3.8-Flash-Next-Gyro-" + size + "-" + label + ".gguf";
  return by_name_only(with_table(flash_next("flash-next:gyro-" + lower_case(size),
                                            {kGyro.file(path, content)}, expert_bytes, token_mb),
                                 table_bytes));
}

/// In Strata's form (model/strata_pack.hpp).
CatalogueEntry nvfp4() {
  constexpr Content kDense{5'991'569'472,
                           "abdf74336b53d8f7ca3d99947f1eac8f19b8a544966750127cb61e561b127e3b"};
  constexpr Content kExperts{67'948'118'016,
                             "325e5e0d85c262a8d8278daf73b20696ec877d9a3ff584e57391fa69ad10bc64"};
  constexpr Content kFp8Table{51'200'246'176,
                              "37f89b8ce5a3425932763257c40229ec02723ad2ab14b4bbfc26a486f4725c9c"};
  constexpr Content kEmbedding{1'271'398'656,
                               "386203af9070c7b43acb24ded8922876721d97bbad1a709b25cb49d694a7f51d"};
  constexpr uint64_t kReplacedEmbeddingBytes = 675'430'400;
  CatalogueEntry entry = flash_next(
      "flash-next:nvfp4",
      {kNvfp4.file("qwen-nvfp4-gptq-dense.gguf", kDense), kNvfp4.file("pack/experts.bin", kExperts),
       kNvfp4.file("ple-fp8.gguf", kFp8Table), kNvfp4.file("token-embd-bf16.gguf", kEmbedding)},
      kExperts.bytes, 6632);
  entry.outline.dense_bytes -= kReplacedEmbeddingBytes;
  return by_name_only(with_table(entry, kFp8Table.bytes));
}

/// It keeps half of the experts, so the published draft layer does not fit it.
CatalogueEntry coder() {
  CatalogueEntry entry = without_draft(
      {"flash-next-coder:iq1_m",
       gsq(kCoder, "IQ1_M",
           {29'608'446'496, "e11083ba855e7666b48ea3f2db6a9c3a20c18751a012cc24f948de91b7087fad"})},
      25'146'163'200, 5096);
  entry.outline.shape.experts.count /= 2;
  --entry.outline.shape.attention.layers;
  return by_name_only(entry);
}

/// The file holds its own draft layer, which is as large as each of the other 40.
CatalogueEntry qwen36(const std::string& quant, Content content, uint64_t expert_bytes,
                      uint64_t token_mb) {
  expert_bytes += expert_bytes / 40;
  return {{"qwen3.6-35b:" + lower_case(quant),
           {kQwen36.file("Qwen3.6-35B-A3B-" + quant + ".gguf", content),
            kQwen36.file("mmproj-F16.gguf", kQwen36Tower)}},
          {kQwen36Shape, kQwenContext, expert_bytes, content.bytes - expert_bytes,
           token_mb * kMegabyte}};
}

CatalogueEntry starter() {
  constexpr uint64_t kConvertedBytes = 143 * kMegabyte;
  return {
      {std::string(kStarterModel),
       {kSmolLm.file("config.json",
                     {861, "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a"}),
        kSmolLm.file(
            "tokenizer.json",
            {2'104'556, "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c"}),
        kSmolLm.file("tokenizer_config.json",
                     {3764, "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df"}),
        kSmolLm.file(
            "model.safetensors",
            {269'060'552, "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"})},
       WeightType::Q8_0},
      {kSmolLmShape, 8192, 0, kConvertedBytes, kConvertedBytes}};
}

}  // namespace

std::span<const CatalogueEntry> catalogue() {
  static const std::vector<CatalogueEntry> entries = {
      flash_next(
          "flash-next:ud-q4_k_xl",
          shards(
              kUnsloth, "UD-Q4_K_XL/Qwen3.8-Flash-Next-UD-Q4_K_XL",
              {{10'946'624, "4448186216b3af4cc558bbce2c3213f01608f8f8b2e5267a9767971dd3ec8082"},
               {49'859'583'136, "3f342f1c1580473f1ee94ddd5b28206e8c07a70fa1a366f59d1d6c922919a6c9"},
               {49'376'141'504, "56758f40269cad5cd9b0d3d6fbae0f40f6d5be6de49e4ab392dbe83157d9cbd3"},
               {12'087'983'520,
                "753bda48b98ba4f1636134a90a967de1b2d3908a236c026e464777342e53510a"}}),
          77'017'907'200, 6334),
      flash_next(
          "flash-next:ud-iq4_xs",
          shards(
              kUnsloth, "UD-IQ4_XS/Qwen3.8-Flash-Next-UD-IQ4_XS",
              {{10'946'624, "5ce89370720f8bf90890f439361282104c1aa1482d4013bb9a50923e758e71a4"},
               {49'835'229'856, "577a38a2392b40ca2193cea502e1d92f60b8cd370675d308e0ec21885d9daaa7"},
               {43'836'407'744,
                "d4634e6d84f0ebb0940be15c90d3790bf6464e3dea3a1cddc567dc0e83ad8833"}}),
          59'519'795'200, 5839),
      flash_next(
          "flash-next:iq3_s",
          gsq(kGsq, "IQ3_S",
              {54'817'524'224, "4c1eb2ceb4915e1192f4f386021897bde56a97f40a0bb78bb86465e0f7d2aca3"}),
          50'292'326'400, 5159),
      flash_next(
          "flash-next:iq3_xxs",
          gsq(kGsq, "IQ3_XXS",
              {47'039'860'096, "219ea929900dfa9ef091f3aa473fdba6874b65fcb36526d7d851ac9e95856d15"}),
          42'912'972'800, 4681),
      flash_next(
          "flash-next:iq2_xs",
          gsq(kGsq, "IQ2_XS",
              {39'225'954'592, "92cee27ae5bbadcd732416a0f7a7f0acc092399dbbe8f5a5efa707c2ec0a49d7"}),
          35'454'976'000, 4115),
      flash_next(
          "flash-next:q2_0",
          gsq(kGsq, "Q2_0",
              {37'623'740'192, "69820c02ec7d0b45ef2ebb19d6620299db749fe2aded7f39f93c6b88b199b720"}),
          33'973'862'400, 4029),
      qwen36("Q8_0",
             {37'801'097'504, "c1283d8b80c3e38b2735ddbc9766d3b3126f44d6c484be419d4e101d09a76131"},
             34'225'520'640, 3196),
      qwen36("UD-Q4_K_XL",
             {22'853'663'008, "55983c5a75a1ab969824077b3bb3de4146e82a9234072b48ad4e8f92ad3fe9f1"},
             19'635'634'176, 2751),
      qwen36("UD-Q4_K_M",
             {22'663'387'424, "0b21525e972670ed59e1812e170b27c26355381f0656ecc4e25617ece7dac58b"},
             19'568'525'312, 2626),
      starter(),
      nvfp4(),
      gyro("M", "TQ2_0",
           {91'965'774'272, "7aa36d15131d255179ab6c87fa9c9f81a0b541fc9e81e959d4c3e29eb20feb5f"},
           32'086'425'600, 54'400'261'120, 5419),
      gyro("S", "TQ1_0",
           {58'487'015'808, "c6ea1b08ca312f99095b27588ba35976b53f948268e7f91e7761926aa01d9c87"},
           25'794'969'600, kTable.bytes, 3950),
      coder(),
      swift("IQ3_XXS",
            {39'785'790'560, "3bddaa667c750f63baca766df9433e1afd35a139f401c5ca5e7ff560ceff3d23"},
            {36'180'282'560, "b0b15f782af71eb471909d2f3313b2927c324962f86c084325c247cd411a0160"},
            42'912'972'800, 4807),
      swift("IQ2_XS",
            {39'788'473'344, "ca3b302d3d1eb6eddce3ea4acc79854e6cc5fdc0583e374a6a8b6bb67327743b"},
            {28'363'693'824, "e4996a6de18fd49c58d9a0040fcfd73787db6407c51973f29884bee7b14c9dbb"},
            35'454'976'000, 4241),
      swift("Q2_0",
            {39'799'117'984, "79e2a3873f1b05df835a1a191b20f2e74b9e12df949cd89861d17d98b6ef9678"},
            {26'750'834'816, "ef3bb04fb4e14f04624abd8acf25faf1603594a034050b048df85ec152ad5ae0"},
            33'973'862'400, 4155),
  };
  return entries;
}

std::vector<std::string> catalogue_names() {
  std::vector<std::string> names;
  for (const CatalogueEntry& entry : catalogue()) names.push_back(entry.release.name);
  return names;
}

const CatalogueEntry* find_in_catalogue(std::string_view name) {
  const auto found =
      std::ranges::find(catalogue(), lower_case(name),
                        [](const CatalogueEntry& entry) { return entry.release.name; });
  return found == catalogue().end() ? nullptr : &*found;
}

}  // namespace lode
