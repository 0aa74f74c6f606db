// Whole models, stage by stage against the reference. On a real card tests/engine adds the
// comparison with transformers and the identity gate.
#include "gpu/on_card.hpp"
#include "model/comparison.hpp"
#include "ops/reference.hpp"
#include "support/folders.hpp"
#include "support/oracle.hpp"
#include "support/random.hpp"

namespace lode::gpu {
namespace {

using test::Arch;
using test::TinyModel;

struct ModelCase {
  std::string name;
  TinyModel model;
  int prompt;        // tokens
  double tolerance;  // of a stage, relative to its RMS
  bool has_images = false;
};

std::vector<ModelCase> model_cases() {
  constexpr double kHalf = 0.004;     // queries, keys and values are binary16
  constexpr double kNearTies = 0.01;  // among many blocks, that can change one at the cut
  constexpr double kInt8 = 0.04;
  std::vector<ModelCase> cases;
  for (const char* name :
       {"qwen4exp", "qwen4exp_odd", "qwen4exp_merged", "qwen4exp_outliers", "qwen35moe_odd",
        "qwen35moe_outliers", "qwen35_odd", "llama_odd", "llama_outliers"}) {
    cases.push_back({name, test::fixture(name).model, 70, kHalf});
  }
  for (const std::string name : {"qwen4exp", "qwen35"}) {
    cases.push_back({name + "_images", test::fixture(name).model, 70, kHalf, true});
  }
  const auto add = [&](const char* name, Arch arch, int prompt, double tolerance, auto&& change) {
    TinyModel model = TinyModel::of(arch);
    model.layers = model.attention_interval = model.ngram_layer + 1;
    change(model);
    cases.push_back({name, model, prompt, tolerance});
  };
  add("many_pages", Arch::kQwen4Exp, 2 * kPageSize - 5, kNearTies, [](TinyModel& model) {
    model.indexer_budget = kPageSize + 32;
    model.delta_value_heads = 2;
  });
  add("many_query_heads", Arch::kLlama, 9, kHalf, [](TinyModel& model) {
    model.query_heads = 18;
    model.kv_heads = 1;
    model.head_size = 128;
  });
  add("wide_streams", Arch::kQwen4Exp, 3, kHalf, [](TinyModel& model) {
    model.width = 1536;
    model.low_rank = 416;
    model.streams = 3;
    model.draft = test::Draft::kNone;
  });
  add("many_experts", Arch::kQwen35Moe, 20, kHalf, [](TinyModel& model) {
    model.experts = 512;
    model.experts_used = 10;
    model.draft = test::Draft::kNone;
  });
  add("wide_experts", Arch::kQwen35Moe, 3, kInt8, [](TinyModel& model) {
    model.type = WeightType::Q8_0;
    model.experts = model.experts_used = 12;
    model.expert_width = 640;
    model.draft = test::Draft::kNone;
  });
  for (const WeightType type : {WeightType::Q2_0, WeightType::Q4_K, WeightType::IQ2_S}) {
    add(type_info(type).name.data(), Arch::kQwen4Exp, 20, kInt8, [&](TinyModel& model) {
      model.type = type;
      model.precise_type = WeightType::Q8_0;
      model.width = 512;
      model.expert_width = type == WeightType::IQ2_S ? 256 : 320;
      model.draft = test::Draft::kNone;
    });
  }
  return cases;
}

/// Random vectors stand for the tower's. The images cross the ends of passes, and blocks of the
/// indexer begin in them and end in text.
std::vector<PlacedImage> images_around(int prompt, int width) {
  std::vector<PlacedImage> images;
  test::Random random(5);
  for (const auto& [start, grid] : {std::pair<int, image::Size>{5, {7, 3}}, {prompt - 4, {2, 5}}}) {
    const auto image = std::make_shared<Image>(Image{"", grid, {}});
    image->vectors = random.normals(grid.area() * width);
    images.push_back({start, image});
  }
  return images;
}

class Models : public OnCard<ModelCase> {
 protected:
  test::TempFolder folder;
};

TEST_P(Models, AgreeWithTheReferenceAtEveryStage) {
  const Model model(own_case().model.write(folder.path()), "");
  const std::vector<Token> tokens =
      test::Random(1).tokens(own_case().prompt + 20, test::kFirstPadding);
  const auto device = open_gpu(std::move(driver));
  const auto reference_device = open_reference(1);
  const Demand demand = {.context = static_cast<int>(tokens.size()), .rows = own_case().prompt};
  Runner tested(model, *device, demand);
  Runner reference(model, *reference_device, demand);
  std::vector<PlacedImage> images;
  if (own_case().has_images) images = images_around(own_case().prompt, model.shape().width);
  tested.restart(0, tokens, images);
  reference.restart(0, tokens, images);

  const std::pair<Path, int> passes[] = {{Path::kPrompt, own_case().prompt},
                                         {Path::kDecode, 1},
                                         {Path::kDecode, kMaxWindow},
                                         {Path::kPrompt, 2},
                                         {Path::kDecode, 3}};
  for (const auto& [path, count] : passes) {
    SCOPED_TRACE(testing::Message()
                 << count << (path == Path::kPrompt ? " prompt rows" : " decode rows"));
    Report report;
    compare_pass(reference, tested, path, count, report);
    for (const StageReport& stage : report.stages) {
      SCOPED_TRACE(testing::Message()
                   << "layer " << stage.layer << ", stage " << static_cast<int>(stage.stage));
      EXPECT_LT(stage.branch.relative(), own_case().tolerance);
      EXPECT_LT(stage.update.relative(), own_case().tolerance);
      EXPECT_EQ(stage.misrouted, 0);
      EXPECT_LE(stage.near_ties, 1);
    }
    EXPECT_LT(report.logits.relative(), own_case().tolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(, Models, on_both_targets(model_cases()), kCaseName);

/// A sequence that is generated in recorded rounds, with the drafts that follow each of its tokens.
class Rounds : public OnCard<test::Fixture> {
 protected:
  static constexpr int kSteps = 2;
  static constexpr int kPrompt = 34;
  static constexpr int kLength = kPrompt + 2 * kMaxWindow;

  using Drafts = std::vector<std::pair<Token, float>>;

  static Drafts drafts_of(Runner& runner, int span) {
    Drafts drafts;
    for (const Proposal& each : runner.backend().proposals(span))
      drafts.emplace_back(each.token, each.probability);
    return drafts;
  }

  static void read_prompt(Runner& runner, int slot, DraftTokens tokens = DraftTokens::kAll) {
    Sequence& sequence = runner.restart(slot, test::Random(2).tokens(kPrompt, test::kEndOfText));
    sequence.sampler = {.temperature = 2, .top_k = 40, .top_p = 0.9F, .seed = 3};
    runner.run(Path::kPrompt, Rows{slot, kPrompt},
               round_program(runner.weights(), HeadRows::kLast, kSteps, tokens));
    sequence.position = kPrompt;
    sequence.tokens.push_back(runner.backend().picks()[0]);
  }

  test::TempFolder folder;
};

TEST_P(Rounds, PickAndDraftTheSameInAnyWindowsBesideAnotherSequence) {
  TinyModel tiny = own_case().model;
  tiny.type = WeightType::Q4_0;
  tiny.layers = tiny.attention_interval = tiny.ngram_layer + 1;
  const Model model(tiny.write(folder.path()), "");
  const auto device = open_gpu(std::move(driver));
  Runner runner(model, *device, {.context = 2 * kLength, .slots = 2});
  const Program round = round_program(runner.weights(), HeadRows::kAll, kSteps);

  std::map<int, Drafts> drafts;  // by the position reached
  read_prompt(runner, 0);
  for (Sequence& sequence = runner.sequence(0); sequence.position < kLength;) {
    runner.run(Path::kDecode, Rows{0, 1}, round);
    sequence.tokens.push_back(runner.backend().picks()[0]);
    drafts[++sequence.position] = drafts_of(runner, 0);
  }
  const std::vector<Token> text = runner.sequence(0).tokens;

  // Each window holds some of the text, and then wrong tokens.
  test::Random random(4);
  for (const int slot : {0, 1}) read_prompt(runner, slot);
  while (std::max(runner.sequence(0).position, runner.sequence(1).position) + kMaxWindow / 2 <=
         kLength) {
    Rows rows[2];
    int right[2];
    for (const int slot : {0, 1}) {
      Sequence& sequence = runner.sequence(slot);
      right[slot] = 1 + random.below(kMaxWindow / 2);
      rows[slot] = {slot, right[slot] + random.below(kMaxWindow / 2 + 1)};
      const int end = sequence.position + right[slot];
      sequence.tokens.assign(text.begin(), text.begin() + end);
      sequence.tokens.resize(sequence.position + rows[slot].count,
                             (text[end] + 1) % test::kEndOfText);
    }
    runner.run(Path::kDecode, rows, round);
    for (const int slot : {0, 1}) {
      int& position = runner.sequence(slot).position;
      for (int i = 0; i < right[slot]; ++i) {
        ASSERT_EQ(runner.backend().picks()[slot * rows[0].count + i], text[++position]);
      }
      EXPECT_EQ(drafts_of(runner, slot), drafts[position]) << "slot " << slot << " at " << position;
    }
  }
}

TEST_P(Rounds, SteerEachRowByItsOwnMaskAndAdjustments) {
  const Model model(own_case().model.write(folder.path()), "");
  const auto device = open_gpu(std::move(driver));
  Runner runner(model, *device, {.context = kLength});
  read_prompt(runner, 0);
  const auto only = [&](std::initializer_list<Token> tokens) {
    const auto mask = std::make_shared<TokenMask>(model.shape().vocabulary);
    for (const Token token : tokens) mask->allow(token);
    return mask;
  };
  runner.sequence(0).tokens.insert(runner.sequence(0).tokens.end(), {7, 8});
  const Rows rows{0, 3};
  runner.run(Path::kDecode, {&rows, 1}, round_program(runner.weights(), HeadRows::kAll, 0),
             {{.mask = only({290})},
              {.adjustments = {{.token = 5, .bias = 1000}}},
              {{{.token = 6, .bias = 2000}, {.token = 70, .bias = 1000}}, only({3, 70})}});
  EXPECT_TRUE(std::ranges::equal(runner.backend().picks().first(3), std::array{290, 5, 70}));
}

TEST_P(Rounds, DraftWhatTheReferenceDrafts) {
  const Model model(own_case().model.write(folder.path()), "");
  const auto device = open_gpu(std::move(driver));
  for (const DraftTokens tokens : {DraftTokens::kAll, DraftTokens::kCommon}) {
    const auto drafts_on = [&](Device& on) {
      Runner runner(model, on, {.context = kLength});
      read_prompt(runner, 0, tokens);
      return drafts_of(runner, 0);
    };
    const Drafts found = drafts_on(*device);
    const Drafts expected = drafts_on(*open_reference(1));
    ASSERT_EQ(found.size(), kSteps);
    for (int step = 0; step < kSteps; ++step) {
      EXPECT_EQ(found[step].first, expected[step].first);
      EXPECT_NEAR(found[step].second / expected[step].second, 1, 0.05);
      if (tokens == DraftTokens::kCommon) {
        EXPECT_LT(found[step].first, common_tokens(model.shape().vocabulary));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Rounds,
                         on_both_targets(std::vector{test::fixture("qwen4exp"),
                                                     test::fixture("qwen35")}),
                         kCaseName);

}  // namespace
}  // namespace lode::gpu
