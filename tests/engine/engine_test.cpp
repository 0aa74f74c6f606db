#include "engine/engine.hpp"

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "support/folders.hpp"
#include "support/tiny_model.hpp"

namespace lode::test {
namespace {

EngineOptions on_cpu() {
  EngineOptions options;
  options.device = DeviceKind::kCpu;
  options.max_context = 64;
  options.parallel = 2;
  return options;
}

TEST(Engine, RefusesARequestWithoutReadingAWeight) {
  const TempFolder folder;
  const auto path = TinyModel::of(Arch::kQwen35).write(folder.path());
  Engine engine(path, on_cpu());
  std::filesystem::resize_file(path, 0);

  EXPECT_EQ(engine.context_size(), 64);
  EXPECT_EQ(engine.parallel(), 2);
  Request request;
  request.prompt.resize(65);
  EXPECT_THROW(engine.generate(request), InputError);
}

TEST(Engine, CompletesRawTextWithoutATemplate) {
  const TempFolder folder;
  TinyFile file = TinyModel::of(Arch::kLlama).main_file();
  file.metadata.erase("tokenizer.chat_template");
  Engine engine(file.write(folder / "model.gguf"), on_cpu());

  EXPECT_THROW(engine.chat_template(), InputError);
  Request request;
  request.prompt = {1, 2, 3};
  request.max_tokens = 4;
  EXPECT_EQ(engine.generate(request).tokens.size(), 4);
}

TEST(Engine, SamplesAsTheFileAdvises) {
  const TempFolder folder;
  TinyFile file = TinyModel::of(Arch::kQwen35).main_file();
  file.metadata.set_real("general.sampling.temp", 0.5);
  const Engine engine(file.write(folder / "model.gguf"), on_cpu());

  EXPECT_EQ(engine.default_sampling(/*thinking=*/true).temperature, 0.5F);
  EXPECT_EQ(engine.default_sampling(/*thinking=*/true).presence_penalty, 0);
  EXPECT_EQ(engine.default_sampling(/*thinking=*/false).presence_penalty, 1.5F);
  EXPECT_THAT(engine.stop_tokens(), testing::UnorderedElementsAre(kEndOfText, kTurnEnd));
}

}  // namespace
}  // namespace lode::test
