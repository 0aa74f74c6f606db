#include "engine/scheduler.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "engine/on_device.hpp"
#include "support/random.hpp"

namespace lode::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kContext = 160;
constexpr Token kPoison = 299;  // its embedding is NaN
constexpr DraftOptions kRoundOfFour{.window = 4, .min_repeat = 0};

class Requests : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (IsSkipped()) return;
    TinyFile file = tiny().main_file();
    TinyTensor& embedding = file.tensors.at("token_embd.weight");
    const size_t row_bytes = bytes_of(embedding.type, tiny().width);
    std::fill_n(&embedding.bytes[kPoison * row_bytes], row_bytes, std::byte{0xFF});
    tiny().sidecar_file().write(folder / "mtp.gguf");
    model.emplace(file.write(folder / "model.gguf"), "");
    runner.emplace(*model, *device, Demand{.context = kContext, .rows = 64});
    scheduler.emplace(*runner, kRoundOfFour);
  }

  /// Hot enough for most drafts to be accepted.
  static Request hot_request(int prompt_tokens, int max_tokens) {
    Request request;
    request.prompt = Random(1).tokens(prompt_tokens, kPoison);
    request.sampling.temperature = 30;
    request.sampling.seed = 4;
    request.sampling.logit_bias = {{kPoison, -INFINITY}};
    request.max_tokens = max_tokens;
    return request;
  }

  /// Expects that the next turn of a conversation continues its state, and is answered as if it did
  /// not. The two may round differently, but a hot sampler hardly ever notices that.
  void expect_continued(Request request, std::span<const Token> answer, int cached) {
    request.prompt.append_range(answer);
    request.prompt.insert(request.prompt.end(), {1, 2, 3});
    request.max_tokens = 6;
    request.stop_tokens.clear();
    request.sampling.temperature = 2;
    const Completion continued = scheduler->generate(request);
    EXPECT_EQ(continued.timings.cached_tokens, cached);
    EXPECT_EQ(continued.timings.prompt_tokens, std::ssize(request.prompt) - cached);
    const Completion fresh = scheduler->generate(request);
    EXPECT_EQ(fresh.timings.cached_tokens, 0);
    EXPECT_EQ(continued.tokens, fresh.tokens);
  }

  std::optional<Model> model;
  std::optional<Runner> runner;
  std::optional<Scheduler> scheduler;
};

TEST_P(Requests, ARoundOfFourAlwaysVerifiesFourRows) {
  const Completion completion = scheduler->generate(hot_request(10, 30));
  EXPECT_EQ(completion.finish, Finish::kLength);
  EXPECT_EQ(completion.tokens.size(), 30);
  EXPECT_EQ(completion.timings.drafted, 3 * (completion.timings.rounds.size() - 1));
  EXPECT_LT(completion.timings.rounds.size(), 15);
  EXPECT_THAT(completion.tokens, Each(testing::Lt(kFirstPadding)));
}

TEST_P(Requests, NothingIsCommittedPastAStopToken) {
  Request request = hot_request(10, 8);
  const std::vector<Token> whole = scheduler->generate(request).tokens;
  for (const Token stop : whole) {
    request.stop_tokens = {stop};
    const auto end = std::ranges::find(whole, stop);
    const Completion completion = scheduler->generate(request);
    EXPECT_EQ(completion.finish, Finish::kStop);
    EXPECT_EQ(completion.tokens, std::vector(whole.begin(), end));
    expect_continued(request, {whole.begin(), end + 1}, 10 + static_cast<int>(end - whole.begin()));
  }
}

TEST_P(Requests, NothingIsCommittedPastTheLimit) {
  for (int limit = 1; limit <= 5; ++limit) {
    const Request request = hot_request(10, limit);
    expect_continued(request, scheduler->generate(request).tokens, 10 + limit - 1);
  }
}

TEST_P(Requests, TheContextCanBeFilledButNotPassed) {
  for (const int room : {0, 1, 6}) {
    const Completion completion = scheduler->generate(hot_request(kContext - room, 1000));
    EXPECT_EQ(completion.finish, Finish::kLength);
    EXPECT_EQ(completion.tokens.size(), room + 1);
  }
  EXPECT_THAT([&] { scheduler->generate(hot_request(kContext + 1, 1)); },
              ThrowsMessage<InputError>(AllOf(HasSubstr("161"), HasSubstr("--max-context"))));
}

TEST_P(Requests, NanEndsTheRequestAndDiscardsItsState) {
  Request request = hot_request(10, 6);
  const std::vector<Token> expected = scheduler->generate(request).tokens;

  Request in_prompt = request;
  in_prompt.prompt[4] = kPoison;
  Request in_answer = request;
  in_answer.sampling.logit_bias = {{kPoison, 1e6F}};
  for (const Request& poisoned : {in_prompt, in_answer}) {
    EXPECT_THAT([&] { scheduler->generate(poisoned); }, ThrowsMessage<Error>(HasSubstr("NaN")));
    EXPECT_EQ(runner->sequence(0).position, 0);
    EXPECT_EQ(scheduler->generate(request).tokens, expected);
  }
}

TEST_P(Requests, AListenerFollowsAndCancels) {
  std::vector<int> processed;
  std::vector<Token> heard;
  Listener listener;
  listener.on_progress = [&](const PromptProgress& now) {
    processed.push_back(now.processed);
    return true;
  };
  listener.on_token = [&](Token token) {
    heard.push_back(token);
    return heard.size() < 3;
  };
  const Completion completion = scheduler->generate(hot_request(130, 0), listener);
  EXPECT_THAT(processed, testing::ElementsAre(64, 128, 130));
  EXPECT_EQ(completion.finish, Finish::kCancelled);
  EXPECT_EQ(completion.tokens, heard);
  EXPECT_EQ(heard.size(), 3);
}

TEST_P(Requests, ACancelledRequestDoesNoWork) {
  const std::stop_source source;
  source.request_stop();
  Listener listener;
  listener.cancel = source.get_token();
  const Completion completion = scheduler->generate(hot_request(10, 5), listener);
  EXPECT_EQ(completion.finish, Finish::kCancelled);
  EXPECT_EQ(completion.timings.prompt_tokens, 0);
}

TEST_P(Requests, AListenerThatThrowsLeavesTheEngineSound) {
  Listener listener;
  listener.on_token = [](Token) -> bool { fail("the pipe is closed"); };
  EXPECT_THROW(scheduler->generate(hot_request(10, 0), listener), Error);
  EXPECT_EQ(scheduler->generate(hot_request(10, 4)).tokens.size(), 4);
}

TEST_P(Requests, PenaltiesAndBiasSteerThePick) {
  Request request = hot_request(10, 6);
  request.sampling.temperature = 0;
  request.sampling.logit_bias = {{'a', 300}, {'b', 200}, {'c', 100}};
  EXPECT_THAT(scheduler->generate(request).tokens, Each('a'));
  request.sampling.presence_penalty = 250;
  request.sampling.penalty_window = 2;
  EXPECT_THAT(scheduler->generate(request).tokens,
              testing::ElementsAre('a', 'b', 'c', 'a', 'b', 'c'));

  request.prompt.insert(request.prompt.end(), {'a', 'b'});
  EXPECT_EQ(scheduler->generate(request).tokens.front(), 'a');
  request.answered = 2;
  EXPECT_EQ(scheduler->generate(request).tokens.front(), 'c');
}

TEST_P(Requests, NothingIsCommittedPastTheTokenThatIsLast) {
  for (int length = 1; length <= 5; ++length) {
    Request request = hot_request(10, 30);
    request.judge = [left = length](Token) mutable {
      return --left == 0 ? Verdict::kLast : Verdict::kSettled;
    };
    const Completion completion = scheduler->generate(request);
    EXPECT_EQ(completion.finish, Finish::kStop);
    expect_continued(hot_request(10, 30), completion.tokens, 10 + length - 1);
  }
}

TEST_P(Requests, BadOnesAreRefusedByName) {
  const auto refusal = [&](const char* text, const std::function<void(Request&)>& change) {
    Request request = hot_request(10, 1);
    change(request);
    EXPECT_THAT([&] { scheduler->generate(request); }, ThrowsMessage<InputError>(HasSubstr(text)));
  };
  refusal("empty", [](Request& request) { request.prompt.clear(); });
  refusal("320", [](Request& request) { request.prompt[3] = 320; });
  refusal("-1", [](Request& request) { request.prompt[3] = -1; });
  refusal("logit_bias", [](Request& request) { request.sampling.logit_bias[320] = 1; });
  refusal("logit_bias", [](Request& request) { request.sampling.logit_bias[3] = NAN; });
  refusal("temperature", [](Request& request) { request.sampling.temperature = NAN; });
  refusal("top_p", [](Request& request) { request.sampling.top_p = 1.5F; });
}

INSTANTIATE_TEST_SUITE_P(, Requests, device_cases({"qwen4exp"}), testing::PrintToStringParamName());

}  // namespace
}  // namespace lode::test
