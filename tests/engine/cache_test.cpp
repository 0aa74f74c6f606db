// The conversation cache, through the engine.
#include <gmock/gmock.h>

#include <cmath>
#include <fstream>
#include <future>

#include "base/file.hpp"
#include "engine/engine.hpp"
#include "engine/marks.hpp"
#include "engine/on_device.hpp"
#include "engine/scheduler.hpp"
#include "model/forward.hpp"
#include "support/random.hpp"

namespace lode::test {
namespace {

namespace fs = std::filesystem;
using testing::Ge;
using Tokens = std::vector<Token>;

constexpr Token kPoison = 299;  // its embedding is NaN

Tokens operator+(Tokens a, const Tokens& b) {
  a.append_range(b);
  return a;
}

class Cache : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    write_model(/*seed=*/1);
    options.device = GetParam().kind;
    options.threads = 1;
    options.max_context = 4096;
    options.drafting.window = 3;
    options.cache = {.ram_mib = 64, .folder = folder / "cache"};
  }

  void write_model(uint64_t seed) const {
    TinyModel model = tiny();
    model.seed = seed;
    model.layers = model.attention_interval = model.query_heads = model.delta_value_heads = 2;
    model.kv_heads = 1;
    model.head_size = model.width = 128;
    model.tied = false;
    model.write(folder.path());
    TinyFile file = model.main_file();
    TinyTensor& embedding = file.tensors.at("token_embd.weight");
    const size_t row_bytes = bytes_of(embedding.type, model.width);
    std::fill_n(&embedding.bytes[kPoison * row_bytes], row_bytes, std::byte{0xFF});
    file.write(folder / "model.gguf");
  }

  Engine& restart() {
    engine.reset();
    return engine.emplace(folder / "model.gguf", options);
  }

  static Request request_for(Tokens prompt) {
    Request request;
    request.prompt = std::move(prompt);
    request.max_tokens = 6;
    request.sampling.logit_bias = {{kPoison, -INFINITY}, {kTurnStart, -INFINITY}};
    return request;
  }

  Completion ask(Tokens prompt) { return engine->generate(request_for(std::move(prompt))); }
  int cached(Tokens prompt) { return ask(std::move(prompt)).timings.cached_tokens; }
  Tokens turn(int length) { return Tokens{kTurnStart} + random.tokens(length - 1, kPoison); }

  /// Has one exchange, and returns the prompt of the next.
  Tokens converse(int length) {
    const Tokens prompt = turn(length - 4) + turn(4);
    return prompt + ask(prompt).tokens + turn(9) + turn(4);
  }

  std::vector<fs::path> files(const std::string& extension) const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(options.cache.folder)) {
      if (entry.path().extension() == extension) found.push_back(entry.path());
    }
    return found;
  }

  Random random{1};
  EngineOptions options;
  std::optional<Engine> engine;
};

TEST_P(Cache, AShortChatResumesEvenIfItsAnswerIsRewritten) {
  restart();
  const Tokens question = turn(21);
  const Tokens prompt = question + turn(4);
  const Completion first = ask(prompt);
  EXPECT_EQ(first.timings.differs_at, std::nullopt);

  const Completion again = ask(prompt);
  EXPECT_GE(again.timings.cached_tokens, 21);
  EXPECT_EQ(again.timings.differs_at, std::nullopt);

  const Timings rewritten = ask(question + Tokens{kTurnStart, kThinkEnd} + turn(9)).timings;
  EXPECT_GE(rewritten.cached_tokens, 21);
  EXPECT_EQ(rewritten.differs_at, 22);
}

TEST_P(Cache, PromptsShareTheirSystemPromptAndAllButTheirEnd) {
  restart();
  const Tokens system = turn(70);
  Tokens prompt = system + turn(730) + turn(4);
  ask(prompt);
  EXPECT_GE(cached(system + turn(10) + turn(4)), 70);
  prompt[610] = kThinkEnd;
  EXPECT_GE(cached(prompt), 603);

  // A prompt that keeps changing in one place gets a checkpoint there.
  prompt[400] = kThinkEnd;
  prompt.resize(420);
  ask(prompt);
  prompt[400] = kThinkStart;
  EXPECT_GE(cached(prompt), 384);
}

TEST_P(Cache, AConversationGoesOnAlikeWhereverItHasBeen) {
  const auto after = [&](const std::function<void()>& disturbance) {
    fs::remove_all(options.cache.folder);
    random = Random(2);
    restart();
    const Tokens next = converse(300);
    disturbance();
    const Completion completion = ask(next);
    EXPECT_EQ(completion.timings.cached_tokens, 305);
    engine.reset();
    return std::pair(completion.tokens, completion.timings.drafts_accepted);
  };
  const auto live = after([] {});
  EXPECT_EQ(after([&] { restart(); }), live);
  options.cache.disk_mib = 0;
  EXPECT_EQ(after([&] { converse(270); }), live);
  EXPECT_EQ(after([&] { EXPECT_TRUE(engine->unload() && !engine->loaded()); }), live);
  EXPECT_FALSE(fs::exists(options.cache.folder));
}

TEST_P(Cache, ACancelledPromptResumesWhereItStopped) {
  options.prefill = 64;
  restart();
  const Request request = request_for(turn(500));
  Listener listener;
  listener.on_progress = [](const PromptProgress&) { return false; };
  const int read = engine->generate(request, listener).timings.prompt_tokens;
  converse(8);
  EXPECT_GE(cached(request.prompt), std::min(read, 499));
}

TEST_P(Cache, AnAnswerThatIsCutShortGoesOnAsIfItHadEndedThere) {
  options.cache.disk_mib = 0;
  Request request = request_for(turn(246) + turn(4));  // so that the cut may lie in either page
  request.sampling.temperature = 30;                   // which has most drafts accepted
  request.sampling.seed = 1;
  const Tokens question = turn(5) + turn(4);
  for (const auto& [kept, lost] : {std::pair(0, 2), {1, 2}, {2, 3}, {5, 9}, {7, 2}}) {
    const auto next_turn = [&](int dropped) {
      request.max_tokens = 20;
      request.judge = [=, count = 0](Token) mutable {
        if (++count == kept + dropped) return Verdict::kLast;
        return count > kept || (count == 1 && kept > 1) ? Verdict::kOpen : Verdict::kSettled;
      };
      Tokens answer = restart().generate(request).tokens;
      answer.resize(kept);
      const Completion next = ask(request.prompt + answer + question);
      EXPECT_EQ(next.timings.cached_tokens, 250 + kept);
      return next.tokens;
    };
    EXPECT_EQ(next_turn(lost), next_turn(1)) << kept;
  }
}

TEST_P(Cache, AnAnswerEndsOnlyOnceTheTurnBeforeIsOnDisk) {
  restart();
  Tokens prompt = turn(300) + turn(4);
  int resumed = 0;
  for (int exchange = 0; exchange < 8; ++exchange) {
    const Completion completion = ask(prompt);
    resumed = completion.timings.cached_tokens;
    if (exchange < 7) prompt = prompt + completion.tokens + turn(30) + turn(4);
  }
  Engine after_a_kill(folder / "model.gguf", options);
  EXPECT_GE(after_a_kill.generate(request_for(prompt)).timings.cached_tokens, resumed);
}

TEST_P(Cache, ASavedConversationIsPrivateAndGrowsByWhatIsNew) {
  restart();
  const Tokens next = converse(600);
  restart();
  const size_t before = files(".page").size();
  ask(next);
  engine.reset();
  EXPECT_THAT(files(".page").size() - before, testing::AnyOf(1, 2));
  for (const auto& entry : fs::recursive_directory_iterator(options.cache.folder)) {
    EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << entry;
  }

  write_model(/*seed=*/2);
  restart();
  EXPECT_EQ(cached(next), 0);
}

TEST_P(Cache, DamagedFilesAreReadAgainAndReplaced) {
  const auto flip = [](std::ios::seekdir from, int offset) {
    return [=](const fs::path& path) {
      std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
      const int byte = file.seekg(offset, from).get();
      file.seekp(offset, from).put(static_cast<char>(~byte));
    };
  };
  const std::vector<std::pair<std::string, std::function<void(const fs::path&)>>> harms = {
      {".page", flip(std::ios::beg, 2000)},
      {".page", [](const fs::path& path) { fs::remove(path); }},
      {".page", [](const fs::path& path) { fs::resize_file(path, 10); }},
      {".checkpoint", flip(std::ios::beg, 0)},
      {".checkpoint", flip(std::ios::end, -150)},
      {".checkpoint", [](const fs::path& path) { fs::resize_file(path, 0); }}};
  restart();
  const Tokens next = converse(25);
  for (const auto& [extension, harm] : harms) {
    engine.reset();
    std::ranges::for_each(files(extension), harm);
    restart();
    EXPECT_EQ(cached(next), 0);
    restart();
    EXPECT_GE(cached(next), 40);
  }
}

TEST_P(Cache, TheDiskIsBoundedAndSharedByTwoServers) {
  options.cache.disk_mib = 2;
  restart();
  const Tokens oldest = converse(30);
  restart();
  auto other = std::make_unique<Engine>(folder / "model.gguf", options);
  for (int i = 0; i < 24; ++i) {
    other->generate(request_for(turn(8)));
    converse(8);
  }
  other.reset();
  engine.reset();
  uintmax_t bytes = 0;
  for (const char* kind : {".page", ".checkpoint", ".part"}) {
    for (const fs::path& path : files(kind)) bytes += fs::file_size(path);
  }
  EXPECT_LE(bytes, 3 << 20);  // either may have been writing when the other last measured

  restart();
  const Tokens newest = converse(30);
  restart();
  EXPECT_EQ(cached(newest), 35);
  EXPECT_LT(cached(oldest), 20);
}

TEST_P(Cache, AFolderThatCannotBeWrittenLeavesTheRam) {
  options.cache.folder = folder / "model.gguf" / "cache";
  restart();
  const Tokens next = converse(30);
  converse(30);
  EXPECT_EQ(cached(next), 35);
}

TEST_P(Cache, NothingIsKeptOfPoisonedOrOneOffRequests) {
  restart();
  const Tokens poisoned = turn(70) + Tokens{kPoison} + turn(9) + turn(4);
  EXPECT_THROW(ask(poisoned), Error);
  EXPECT_EQ(cached(Tokens{1} + turn(3)), 0);
  Request one_off = request_for(turn(70) + turn(4));
  one_off.reuse_prefix = false;
  engine->generate(one_off);
  engine->unload();

  const auto nearest = [&](Tokens prompt) {
    prompt[60] = kThinkEnd;
    Request request = request_for({prompt.begin(), prompt.begin() + 62});
    return engine->generate(request).timings.differs_at.value_or(0);
  };
  EXPECT_LT(nearest(poisoned), 60);
  EXPECT_LT(nearest(one_off.prompt), 60);
}

TEST_P(Cache, AConversationInAFileGoesOnAsIfItHadStayed) {
  options.cache.disk_mib = 0;
  const fs::path path = folder / "chat.bin";
  restart();
  const Tokens next = converse(520);
  EXPECT_EQ(engine->save_conversation(path).tokens, 525);
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  const Completion stayed = ask(next);
  EXPECT_EQ(stayed.timings.cached_tokens, 525);

  EXPECT_EQ(restart().restore_conversation(path).bytes, fs::file_size(path));
  const Completion restored = ask(next);
  EXPECT_EQ(restored.timings.cached_tokens, 525);
  EXPECT_EQ(restored.tokens, stayed.tokens);
  EXPECT_GE(cached(Tokens(next.begin(), next.begin() + 517) + Tokens{kThinkEnd}), 516);
}

TEST_P(Cache, AFileThatCannotBeRestoredIsRefusedAndCostsNothing) {
  const auto refusal = [&](const std::function<void()>& action, const char* cause) {
    EXPECT_THAT(action, testing::ThrowsMessage<InputError>(testing::HasSubstr(cause)));
  };
  const fs::path path = folder / "chat.bin";
  const auto restore = [&] { engine->restore_conversation(path); };
  restart();
  refusal([&] { engine->save_conversation(path); }, "no conversation");
  const Tokens next = converse(300);
  refusal([&] { engine->save_conversation(folder / "model.gguf"); }, "not a conversation");
  engine->save_conversation(path);

  const std::string whole = read_file(path);
  for (const size_t at :
       {size_t{20}, size_t{150}, size_t{300}, whole.size() / 2, whole.size() - 1}) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& bytes : {flipped, whole.substr(0, at)}) {
      write_file(path, bytes);
      refusal(restore, "damaged");
    }
  }
  converse(8);
  EXPECT_EQ(cached(next), 305);

  write_file(path, whole);
  options.max_context = 256;
  restart();
  refusal(restore, "--max-context");
  write_model(/*seed=*/2);
  restart();
  refusal(restore, "another model");
}

TEST_P(Cache, OddsAreThoseOfTheLogitsInAnyCompany) {
  options.parallel = 3;
  restart();
  const auto odds_for = [&](Request request) {
    request.alternatives = 3;
    std::vector<Odds> all;
    Listener listener;
    listener.on_odds = [&](const Odds& odds) { all.push_back(odds); };
    const Completion completion = engine->generate(request, listener);
    EXPECT_EQ(completion.tokens.size(), all.size());
    EXPECT_TRUE(tiny().arch == Arch::kLlama || completion.timings.drafts_accepted > 0);
    return all;
  };
  Request request = request_for(turn(20));
  request.max_tokens = 12;
  request.sampling.temperature = 30;  // which has most drafts accepted
  request.sampling.seed = 1;
  Request second = request;
  second.prompt = turn(20);
  auto drafted = std::async(std::launch::async, [&] { return engine->generate(request).tokens; });
  auto other = std::async(std::launch::async, odds_for, second);
  const std::vector<Odds> odds = odds_for(request);
  const Tokens answer = drafted.get();
  other.get();

  const Model model(folder / "model.gguf", Model::kNoDraft);
  Runner runner(model, *device, {.context = 64});
  Sequence& sequence = runner.restart(0, request.prompt);
  std::vector<float> logits(model.shape().vocabulary);
  for (size_t i = 0; i < answer.size(); ++i) {
    runner.run(i == 0 ? Path::kPrompt : Path::kDecode, {0, sequence.unread()},
               round_program(runner.weights(), HeadRows::kLast, 0));
    runner.backend().copy_logits(logits);
    sequence.position += sequence.unread();
    sequence.tokens.push_back(answer[i]);

    double total = 0;
    for (const float logit : std::span(logits).first(kFirstPadding)) total += std::exp(logit);
    EXPECT_EQ(odds[i].picked.token, answer[i]);
    EXPECT_NEAR(odds[i].picked.log_probability, logits[answer[i]] - std::log(total), 0.05);
    const auto [third, log_probability] = odds[i].likeliest.at(2);
    EXPECT_NEAR(log_probability, logits[third] - std::log(total), 0.05);
    EXPECT_GE(odds[i].likeliest[1].log_probability, log_probability);
  }
}

INSTANTIATE_TEST_SUITE_P(, Cache, device_cases({"qwen4exp", "llama"}, /*reference=*/false),
                         testing::PrintToStringParamName());

/// The CPU reads prompts and answers alike, so there the cache must never change an answer.
using CacheOnCpu = Cache;

TEST_P(CacheOnCpu, NoHistoryOfRequestsChangesAnAnswer) {
  options.parallel = 2;
  EngineOptions plain_options = options;
  plain_options.cache = {};
  Engine plain(folder / "model.gguf", plain_options);
  int cached_tokens = 0;
  for (const auto& [ram_mib, disk_mib] : {std::pair(2, 64), {3, 0}, {64, 4}}) {
    options.cache.ram_mib = ram_mib;
    options.cache.disk_mib = disk_mib;
    restart();
    std::vector<Tokens> seen = {converse(240)};
    for (int step = 0; step < 8; ++step) {
      if (step == 5) restart();
      std::vector<std::pair<Tokens, std::future<Completion>>> running;
      for (int client = 0; client <= step % 3; ++client) {
        Tokens prompt = seen[random.below(static_cast<int>(seen.size()))];
        if (random.below(3) == 0) prompt.resize(prompt.size() - random.below(40));
        prompt = prompt + turn(1 + random.below(30)) + turn(4);
        running.emplace_back(prompt,
                             std::async(std::launch::async, [=, this] { return ask(prompt); }));
      }
      for (auto& [prompt, answer] : running) {
        const Completion completion = answer.get();
        EXPECT_EQ(completion.tokens, plain.generate(request_for(prompt)).tokens);
        cached_tokens += completion.timings.cached_tokens;
        seen.push_back(prompt + completion.tokens);
      }
    }
  }
  EXPECT_GT(cached_tokens, 6000);
}

TEST_P(CacheOnCpu, SlotsThatSharePagesTakeTurnsAndLoseNothing) {
  const Model model(folder / "model.gguf", "");
  Runner runner(model, *device, {.context = 600, .slots = 4, .pages = 4});
  ConversationCache cache(runner, *device,
                          {.ram_bytes = 64 << 20, .folder = {}, .turn_start = kTurnStart});
  Scheduler scheduler(runner, options.drafting, &cache);
  restart();

  // The first needs its second page only in its answer.
  std::vector<Tokens> prompts = {turn(245), turn(300), turn(520), turn(20)};
  for (int exchange = 0; exchange < 2; ++exchange) {
    std::vector<std::future<Completion>> running;
    running.reserve(prompts.size());
    for (const Tokens& prompt : prompts) {
      running.push_back(std::async(std::launch::async, [&scheduler, prompt] {
        return scheduler.generate(request_for(prompt));
      }));
    }
    for (size_t i = 0; i < prompts.size(); ++i) {
      const Completion completion = running[i].get();
      EXPECT_EQ(completion.tokens, ask(prompts[i]).tokens);
      EXPECT_TRUE(exchange == 0 || completion.timings.prompt_tokens == 4) << i;
      prompts[i] = prompts[i] + completion.tokens + turn(3);
    }
  }
}

TEST_P(CacheOnCpu, RequestsThatOutgrowTheirSharedPagesAllFinishAlike) {
  const Model model(folder / "model.gguf", "");
  Runner runner(model, *device, {.context = 520, .slots = 3, .pages = 5});
  Scheduler scheduler(runner, options.drafting);
  options.max_context = 520;
  restart();

  std::vector<std::pair<Request, std::future<Completion>>> running;
  for (int i = 0; i < 3; ++i) {
    Request request = request_for(turn(230 + i));
    request.max_tokens = 0;
    running.emplace_back(request, std::async(std::launch::async, [&scheduler, request] {
                           return scheduler.generate(request);
                         }));
  }
  for (auto& [request, answer] : running) {
    EXPECT_EQ(answer.get().tokens, engine->generate(request).tokens);
  }
}

TEST_P(CacheOnCpu, AnEndlessAnswerEndsAndIsNotKept) {
  restart();
  Request request = request_for(turn(10));
  request.max_tokens = 0;
  request.stop_tokens = {kTurnEnd};
  request.sampling.logit_bias['!'] = 1e3F;
  const Completion completion = engine->generate(request);
  EXPECT_THAT(completion.tokens.size(), testing::AllOf(Ge(1024), testing::Lt(1024 + 3)));
  EXPECT_EQ(cached(request.prompt + completion.tokens + turn(2)), 0);
}

INSTANTIATE_TEST_SUITE_P(, CacheOnCpu,
                         testing::Values(DeviceCase{DeviceKind::kCpu, "cpu", &fixture("qwen4exp")},
                                         DeviceCase{DeviceKind::kCpu, "cpu", &fixture("llama")}),
                         testing::PrintToStringParamName());

TEST(Marks, AFollowUpCostsOneAndALongPromptHasThemThroughout) {
  Request request;
  Tokens& prompt = request.prompt;
  prompt.resize(40000);
  prompt[0] = prompt[900] = prompt[39950] = prompt[39995] = kTurnStart;
  EXPECT_EQ(choose_marks(request, 39940, 0, kTurnStart), (std::vector<Mark>{{39995, false}}));
  EXPECT_EQ(choose_marks(request, 0, 5000, kTurnStart), (std::vector<Mark>{{900, true},
                                                                           {4992, true},
                                                                           {16384, true},
                                                                           {32768, true},
                                                                           {39488, false},
                                                                           {39995, false}}));
  request.pinned_tokens = 39945;
  request.pinned_messages = 2;
  EXPECT_EQ(choose_marks(request, 39940, 0, kTurnStart),
            (std::vector<Mark>{{39945, true}, {39950, true}, {39995, false}}));
}

}  // namespace
}  // namespace lode::test
