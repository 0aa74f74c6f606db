// Every device against what transformers computed.
#include "engine/on_device.hpp"
#include "engine/scheduler.hpp"
#include "model/logits.hpp"
#include "support/tolerance.hpp"

namespace lode::test {
namespace {

class Transformers : public OnDevice {};

TEST_P(Transformers, HasTheSameLogits) {
  const Oracle oracle = GetParam().fixture->oracle();
  const Model model(tiny().write(folder.path()), "");
  Runner runner(model, *device, logit_demand(oracle.tokens.size(), /*pass_rows=*/64));
  const Tolerance tolerance =
      GetParam().kind == DeviceKind::kReference ? Tolerance::kFloat32 : Tolerance::kHalf;
  for (const int window : {0, 1}) {
    SCOPED_TRACE(window == 0 ? "as a prompt" : "token by token");
    EXPECT_TRUE(logits_match(all_logits(runner, oracle.tokens, {.window = window}), oracle.logits,
                             oracle.vocabulary, tolerance));
    if (oracle.draft_logits.empty()) continue;
    EXPECT_TRUE(logits_match(all_logits(runner, oracle.tokens, {.window = window, .draft = true}),
                             oracle.draft_logits, oracle.vocabulary, tolerance));
  }
}

TEST_P(Transformers, GeneratesTheSameIds) {
  const Oracle oracle = GetParam().fixture->oracle();
  const Model model(tiny().write(folder.path()), "");
  Runner runner(model, *device, {.context = 256, .rows = 64});
  Request request;
  request.prompt = oracle.tokens;
  request.max_tokens = static_cast<int>(oracle.greedy.size());
  EXPECT_EQ(Scheduler(runner, {.window = 2}).generate(request).tokens, oracle.greedy);
}

INSTANTIATE_TEST_SUITE_P(, Transformers, device_cases(), testing::PrintToStringParamName());

}  // namespace
}  // namespace lode::test
