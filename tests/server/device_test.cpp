// The server on an emulated card that fails, hangs, or has to share its memory.
#include <gmock/gmock.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <nlohmann/json.hpp>

#include "base/http_client.hpp"
#include "engine/engine.hpp"
#include "engine/errors.hpp"
#include "engine/usage.hpp"
#include "gpu/device.hpp"
#include "gpu/emulator/driver.hpp"
#include "server/server.hpp"
#include "support/folders.hpp"
#include "support/tiny_model.hpp"

namespace lode::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

enum class Fault : uint8_t { kNone, kOnce, kLasting, kHang };

class ServedCard : public testing::Test {
 protected:
  void SetUp() override {
    TinyModel tiny{.width = 128,
                   .layers = 2,
                   .attention_interval = 2,
                   .query_heads = 1,
                   .kv_heads = 1,
                   .delta_key_heads = 1,
                   .delta_value_heads = 1,
                   .experts = 64,
                   .draft = Draft::kNone};
    tiny.arch = Arch::kQwen35Moe;
    tiny.type = WeightType::Q8_0;
    model = tiny.write(folder.path());
    setenv("XDG_STATE_HOME", (folder / "state").c_str(), /*overwrite=*/1);
    options.threads = 1;
    options.max_context = 64;
    options.cache = {.ram_mib = 16, .folder = folder / "cache"};
  }

  void TearDown() override {
    if (served.valid() && served.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      std::raise(SIGTERM);
      served.get();
    }
  }

  void start() {
    const auto on_wait = [fault = fault] {
      Fault once = Fault::kOnce;
      if (fault->compare_exchange_strong(once, Fault::kNone) || *fault == Fault::kLasting) {
        fail("an illegal memory access");
      }
      fault->wait(Fault::kHang);
    };
    engine.reset();
    *fault = Fault::kNone;
    engine.emplace(model, options, gpu::open_gpu(gpu::emulator::open_driver({}, on_wait))).load();

    std::promise<std::string> listening;
    served = std::async(std::launch::async, [&] {
      serve(*engine, {.port = 0}, [&](const std::string& at) { listening.set_value(at); });
    });
    url = listening.get_future().get();
  }

  HttpAnswer post(const std::string& path, const nlohmann::json& body) const {
    return fetch({.url = url + path, .json = body.dump(), .direct = true});
  }

  /// A longer prompt continues a shorter one.
  HttpAnswer complete(int length, bool stream = false) const {
    return post("/v1/completions", {{"prompt", std::vector(length, 7)},
                                    {"max_tokens", 1},
                                    {"logprobs", 1},
                                    {"temperature", 0},
                                    {"stream", stream}});
  }

  static nlohmann::json reply(const HttpAnswer& answer) {
    EXPECT_EQ(answer.status, 200) << answer.body;
    return nlohmann::json::parse(answer.body);
  }
  int cached(int length) const { return reply(complete(length))["timings"]["cache_n"]; }

  TempFolder folder;
  std::filesystem::path model;
  EngineOptions options;
  std::shared_ptr<std::atomic<Fault>> fault = std::make_shared<std::atomic<Fault>>();
  std::optional<Engine> engine;
  std::future<void> served;
  std::string url;
};

TEST_F(ServedCard, AnErrorThatPassesCostsOneRequestAndNoConversation) {
  options.cache.disk_mib = 0;  // so that only requests call the card
  start();
  cached(4);
  ASSERT_TRUE(engine->unload());
  engine->load();
  *fault = Fault::kOnce;
  EXPECT_EQ(complete(6).status, 503);
  EXPECT_EQ(cached(6), 4);

  ASSERT_TRUE(engine->unload());
  engine->load();
  *fault = Fault::kOnce;
  const HttpAnswer failed = post("/v1/completions", {{"prompt", {1, 2}}});
  EXPECT_EQ(failed.status, 503);
  EXPECT_THAT(failed.body, HasSubstr("illegal memory access"));
  EXPECT_EQ(cached(8), 6);
}

TEST_F(ServedCard, AnErrorThatLastsEndsTheServerAndSparesTheSavedConversations) {
  start();
  cached(4);
  ASSERT_TRUE(engine->unload());
  engine->load();
  *fault = Fault::kLasting;
  const HttpAnswer failed = complete(6);
  EXPECT_EQ(failed.status, 503);
  EXPECT_THAT(failed.body, HasSubstr("is lost"));
  EXPECT_THAT([&] { served.get(); }, ThrowsMessage<LostDeviceError>(HasSubstr("illegal memory")));

  start();
  EXPECT_EQ(cached(6), 4);
}

TEST_F(ServedCard, ACardThatHangsEndsEveryRequestAndTheServer) {
  options.patience = 1;
  start();
  *fault = Fault::kHang;
  auto streamed = std::async(std::launch::async, [&] { return complete(4, /*stream=*/true); });
  EXPECT_EQ(complete(5).status, 503);
  EXPECT_THAT(streamed.get().body, HasSubstr("has not answered"));
  EXPECT_THAT([&] { served.get(); }, ThrowsMessage<LostDeviceError>(HasSubstr("has not answered")));
}

TEST_F(ServedCard, AReserveMovesExpertsOffTheCardAndChangesNoAnswer) {
  start();
  cached(4);
  const auto reserve = [&](int64_t mib) { return reply(post("/v1/vram", {{"reserve_mib", mib}})); };
  const auto go_on = [&] {
    const auto answer = reply(post("/v1/completions", {{"prompt", std::vector(6, 7)},
                                                       {"max_tokens", 2},
                                                       {"logprobs", 1},
                                                       {"temperature", 0},
                                                       {"strata_checkpoint", false}}));
    EXPECT_EQ(answer["timings"]["cache_n"], 4);
    return answer["choices"];
  };
  const auto resident = go_on();
  const size_t all = engine->usage().weight_bytes + engine->usage().working_bytes;

  EXPECT_EQ(reserve(1 << 20)["loaded"], false);
  const size_t wanted = engine->device().free_bytes() - all + 1;
  ASSERT_TRUE(engine->reserve(wanted));
  EXPECT_EQ(go_on(), resident);
  EXPECT_GT(engine->usage().expert_vram_bytes, 0);

  EXPECT_EQ(reserve(0)["loaded"], true);
  EXPECT_EQ(engine->usage().expert_vram_bytes, 0);
  EXPECT_EQ(go_on(), resident);
}

}  // namespace
}  // namespace lode::test
