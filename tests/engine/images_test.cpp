// Images in a prompt: against transformers, in the conversation cache, and with the wrong tower.
#include <gmock/gmock.h>

#include <future>

#include "engine/engine.hpp"
#include "engine/image_reader.hpp"
#include "engine/on_device.hpp"
#include "model/logits.hpp"
#include "support/errors.hpp"
#include "support/tiny_tower.hpp"
#include "support/tiny_weights.hpp"
#include "support/tolerance.hpp"

namespace lode::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr int kMostPositions = 4096;

ImageFile file_of(std::string bytes) {
  return {"image", std::make_shared<std::string>(std::move(bytes))};
}

class Images : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (IsSkipped()) return;
    path = image_fixture().write(folder.path());
    for (const std::string& image : image_fixture().images) files.push_back(file_of(image));
  }

  /// For the oracle's text and images, which are encoded anew.
  std::vector<float> logits(Device& on, int pass_rows, LogitOptions options = {}) const {
    const Model model(path, "", "");
    std::vector<Token> tokens = oracle.tokens;
    options.images = ImageReader(model, kMostPositions).add(files, tokens);
    Runner runner(model, on, logit_demand(tokens.size(), pass_rows));
    return all_logits(runner, tokens, options);
  }

  static Tolerance tolerance() {
    return GetParam().kind == DeviceKind::kReference ? Tolerance::kFloat32 : Tolerance::kHalf;
  }

  const Oracle oracle = image_fixture().oracle();
  std::filesystem::path path;
  std::vector<ImageFile> files;
};

TEST_P(Images, GiveTheLogitsOfTransformers) {
  for (const int window : {0, 3}) {
    SCOPED_TRACE(window == 0 ? "as a prompt" : "in windows");
    EXPECT_TRUE(logits_match(logits(*device, 64, {.window = window}), oracle.logits,
                             oracle.vocabulary, tolerance()));
    EXPECT_TRUE(logits_match(logits(*device, 64, {.window = window, .draft = true}),
                             oracle.draft_logits, oracle.vocabulary, tolerance()));
  }
}

TEST_P(Images, GiveTheSameBytesWhateverTheThreadsAndPasses) {
  const std::vector<float> expected = logits(*device, 64);
  device.reset();
  EXPECT_TRUE(logits(*open_device(GetParam().kind, /*threads=*/3), 192) == expected);
}

TEST_P(Images, GoThroughAQuantisedTower) {
  TinyModel model = tiny();
  model.type = WeightType::Q8_0;
  tower_file(model).write(folder / "mmproj.gguf");
  EXPECT_TRUE(logits_match(logits(*device, 64), logits(*open_device(DeviceKind::kReference, 0), 64),
                           oracle.vocabulary, tolerance()));
}

class SeeingEngine : public Images {
 protected:
  Engine& restart() {
    device.reset();
    engine.reset();
    EngineOptions options;
    options.device = GetParam().kind;
    options.threads = 1;
    options.max_context = 1024;
    options.parallel = 2;
    options.drafting.window = 3;
    options.cache = {.ram_mib = 64, .folder = folder / "cache"};
    return engine.emplace(path, options);
  }

  Request about(const ImageFile& file) const {
    Request request;
    request.prompt = {kTurnStart, 'a', kImagePad, 'b', kTurnEnd, kTurnStart, 'c'};
    request.images = engine->images().add({&file, 1}, request.prompt);
    request.max_tokens = 6;
    return request;
  }

  std::optional<Engine> engine;
};

TEST_P(SeeingEngine, ResumesAfterTheSameImageAndNoOther) {
  restart();
  const Request first = about(files[0]);
  const int end = first.images.front().end();
  const Completion answer = engine->generate(first);
  const Completion again = engine->generate(about(file_of(*files[0].bytes)));
  EXPECT_GE(again.timings.cached_tokens, end);
  EXPECT_EQ(again.tokens, answer.tokens);

  const Request other = about(file_of(random_png({224, 320}, 3)));
  ASSERT_EQ(other.prompt.size(), first.prompt.size());
  const Completion differs = engine->generate(other);
  EXPECT_LE(differs.timings.cached_tokens, first.images.front().start);
  EXPECT_NE(differs.tokens, answer.tokens);
}

TEST_P(SeeingEngine, DoesNotEncodeAnImageThatTheDiskHasRead) {
  const std::vector<Token> answer = [&] {
    restart();
    return engine->generate(about(files[0])).tokens;
  }();
  restart();
  const Request request = about(files[0]);
  EXPECT_EQ(engine->generate(request).tokens, answer);
  EXPECT_EQ(request.images.front().image->steps, 0);
}

TEST_P(SeeingEngine, EncodesAnImageOnceForAllRequests) {
  restart();
  Request first = about(files[0]);
  Request second = about(file_of(*files[0].bytes));
  first.reuse_prefix = second.reuse_prefix = false;
  const std::shared_ptr<Image> image = first.images.front().image;
  EXPECT_EQ(second.images.front().image, image);

  auto meanwhile = std::async(std::launch::async, [&] { return engine->generate(first); });
  const std::vector<Token> answer = engine->generate(second).tokens;
  EXPECT_EQ(meanwhile.get().tokens, answer);
  EXPECT_EQ(engine->generate(first).tokens, answer);
  EXPECT_EQ(image->steps, kTinyTowerBlocks + 2);
}

auto on_each_device(bool reference) {
  std::vector<DeviceCase> cases{{DeviceKind::kCpu, "cpu", &image_fixture()},
                                {DeviceKind::kGpu, "gpu", &image_fixture()}};
  if (reference) cases.push_back({DeviceKind::kReference, "reference", &image_fixture()});
  return testing::ValuesIn(cases);
}

INSTANTIATE_TEST_SUITE_P(, Images, on_each_device(true), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, SeeingEngine, on_each_device(false), testing::PrintToStringParamName());

TEST(ImageIds, TellImagesApartOnceTheySpellADigest) {
  const auto image = std::make_shared<Image>(Image{std::string(64, 'a'), {4, 4}, {}});
  std::vector<Token> ids{'a', kImagePad, 'b'};
  place_images(ids, kImagePad, {&image, 1});
  ASSERT_EQ(ids.size(), 18);
  for (size_t read = 0; read <= ids.size(); ++read) {
    EXPECT_EQ(tells_images_apart(std::span(ids).first(read)), read < 2 || read > 9) << read;
  }
  EXPECT_THAT(refusal([&] { place_images(ids, kImagePad, {&image, 1}); }), HasSubstr("found 0"));
}

TEST(Tower, OfAnotherModelIsRefusedByName) {
  const TempFolder folder;
  const TinyModel tiny = TinyModel::of(Arch::kQwen35);
  const std::filesystem::path path = tiny.write(folder.path());
  const auto refusal_of = [&](const TinyFile& file) {
    const std::string tower = file.write(folder / "mmproj-other.gguf").string();
    return refusal([&] { const Model model(path, Model::kNoDraft, tower); });
  };

  TinyFile file = tower_file(tiny);
  file.tensors["v.deepstack.0.fc1.weight"] = file.tensors.at("mm.0.weight");
  EXPECT_THAT(refusal_of(file), HasSubstr("v.deepstack.0.fc1.weight"));
  file.tensors.erase("v.blk.1.ln2.bias");
  EXPECT_THAT(refusal_of(file), HasSubstr("v.blk.1.ln2.bias"));
  file.metadata.set_string("clip.projector_type", "gemma3");
  EXPECT_THAT(refusal_of(file), HasSubstr("gemma3"));
  TinyModel narrow = tiny;
  narrow.width = 128;
  EXPECT_THAT(refusal_of(tower_file(narrow)),
              AllOf(HasSubstr("mmproj-other.gguf"), HasSubstr("output width is 128")));

  // One that only lies beside the model is passed over.
  EXPECT_EQ(Model(path, Model::kNoDraft, "").tower(), nullptr);
  tower_file(tiny).write(folder / "mmproj.gguf");
  EXPECT_NE(Model(path, Model::kNoDraft, "").tower(), nullptr);
}

}  // namespace
}  // namespace lode::test
