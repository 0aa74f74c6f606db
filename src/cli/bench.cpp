#include <algorithm>
#include <array>
#include <memory>
#include <random>

#include "base/log.hpp"
#include "base/memory.hpp"
#include "base/stopwatch.hpp"
#include "base/terminal.hpp"
#include "base/topology.hpp"
#include "cli/bench_report.hpp"
#include "cli/machine.hpp"
#include "cli/parser.hpp"
#include "cli/settings.hpp"
#include "cli/token_ids.hpp"
#include "engine/usage.hpp"
#include "gpu/device.hpp"
#include "model/model.hpp"

namespace lode::cli {
namespace {

constexpr int kDefaultPromptTokens = 512;
constexpr int kWarmUpTokens = 16;

/// What `--versus` may change.
struct Configuration {
  ModelSettings model;
  SamplingSettings sampling;
  int parallel = 0;

  std::vector<Option> options() {
    return join({model_options(model),
                 sampling_options(sampling),
                 {parallel_option("Streams that are decoded together (default: all)", parallel)}});
  }
};

/// The same on every machine.
std::vector<Token> random_ids(int count, const Engine& engine, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<Token> ids(count);
  for (Token& id : ids) id = static_cast<Token>(random() % engine.model().shape().emittable);
  return ids;
}

void check_expected(const std::string& path, std::span<const Token> expected,
                    std::span<const Token> generated) {
  const auto [wanted, found] = std::ranges::mismatch(expected, generated);
  if (wanted != expected.end() && found != generated.end()) {
    fail("generated token {} is {}, but {} has {}", found - generated.begin() + 1, *found, path,
         *wanted);
  }
}

void note_machine(const Engine& engine, BenchResult& result) {
  result.device = engine.device().name();
  result.ram_peak_bytes = peak_resident_bytes();
  if (const auto* gpu = dynamic_cast<const gpu::Gpu*>(&engine.device())) {
    result.vram_peak_bytes = std::max(result.vram_peak_bytes, gpu->used_bytes());
    result.bandwidth = gpu->bandwidth();
  }
}

Measurement timed_run(Engine& engine, std::span<const Request> requests) {
  const ExpertTraffic before = engine.usage().experts;
  Measurement run = measure(generate_together(engine, requests));
  add_traffic(run, engine.usage().experts.since(before));
  const size_t expert_bytes = engine.model().token_bytes().experts;
  if (expert_bytes > 0 && !is_card(engine.device())) {
    run.expert_hit_rate = 0;
    run.miss_mb_per_token = static_cast<double>(expert_bytes) / 1e6;
  }
  return run;
}

struct Bench {
  Stopwatch since_start;  // commands are declared as the process starts
  Configuration first;
  std::optional<std::string> versus;
  std::vector<std::string> token_files;
  std::vector<std::string> expect_files;
  int prompt_tokens = 0;
  int addition = 0;
  int max_tokens = 256;
  int repeats = 3;
  bool profile = false;
  bool json = false;

  std::vector<std::vector<Token>> prompts;
  std::vector<std::vector<Token>> expected;

  void run() {
    Configuration second = first;
    if (versus) parse_option_text("--versus", second.options(), *versus);
    read_inputs();

    std::array<BenchResult, 2> results;
    if (versus) {
      // In the order A B B A, a steady drift of the machine costs both sides the same. Only one
      // model is loaded at a time, since two may not fit.
      for (int block = 0; block < ceil_div(repeats, 2); ++block) {
        session(first, block == 0 ? 1 : 2, results[0]);
        session(second, 2, results[1]);
      }
      session(first, 1, results[0]);
    } else {
      session(first, repeats, results[0]);
    }

    const BenchResult* other = versus ? &results[1] : nullptr;
    write_output(json ? bench_json(results[0], other) : bench_text(results[0], other));
    for (const BenchResult& result : results) {
      for (const Measurement& measured : result.runs) {
        for (size_t i = 0; i < expected.size(); ++i) {
          check_expected(expect_files[i], expected[i], measured.outputs[i]);
        }
      }
    }
  }

  void read_inputs() {
    if (prompt_tokens > 0 && !token_files.empty()) {
      fail<UsageError>("give --tokens or --prompt-tokens, but not both");
    }
    if (!expect_files.empty() && expect_files.size() != token_files.size()) {
      fail<UsageError>("give one --expect for each --tokens, not {} for {}", expect_files.size(),
                       token_files.size());
    }
    for (const std::string& path : token_files) prompts.push_back(read_ids(path));
    for (const std::string& path : expect_files) expected.push_back(read_ids(path));
  }

  /// Loads a configuration, and adds `runs` runs to its result.
  void session(const Configuration& configuration, int runs, BenchResult& result) {
    const int streams =
        std::max(prompts.empty() ? configuration.parallel : static_cast<int>(prompts.size()), 1);
    EngineOptions options = configuration.model.engine;
    options.parallel = configuration.parallel > 0 ? configuration.parallel : streams;
    Engine engine(configuration.model.path(), options);
    const std::vector<Request> requests = make_requests(engine, configuration, streams);
    engine.load();
    const bool is_first = result.runs.empty();
    if (is_first) result.load_seconds = since_start.seconds();
    result.threads = options.threads > 0 ? options.threads : physical_cores();
    result.offloads = engine.usage().expert_vram_bytes > 0;

    // A cache of experts that has seen the text would flatter the next run, so each starts anew.
    const auto prepare = [&](int run) {
      if (run > 0 && result.offloads) engine.unload();
      if (run == 0 || result.offloads) warm_up(engine, requests.front());
      if (addition > 0) read_contexts(engine, requests);
    };
    Progress progress("Measuring", runs, "runs");
    for (int i = 0; i < runs; ++i) {
      prepare(i);
      result.runs.push_back(timed_run(engine, requests));
      progress.advance(1);
    }
    note_machine(engine, result);
    if (profile && is_first) {
      prepare(runs);
      engine.start_profile();
      generate_together(engine, requests);
      result.profile = engine.finish_profile();
    }
    since_start.lap();
  }

  /// No stop token ends them, so that every run does the same work.
  std::vector<Request> make_requests(const Engine& engine, const Configuration& configuration,
                                     int streams) const {
    Request request;
    if (configuration.sampling != SamplingSettings{}) {
      request.sampling = configuration.sampling.over(engine.default_sampling(/*thinking=*/true));
    }
    request.sampling.seed = configuration.sampling.seed.value_or(0);
    request.max_tokens = max_tokens;
    request.reuse_prefix = addition > 0;
    request.checkpoints = false;

    std::vector<Request> requests(streams, request);
    const int length = prompt_tokens > 0 ? prompt_tokens : kDefaultPromptTokens;
    for (int i = 0; i < streams; ++i) {
      requests[i].prompt = prompts.empty() ? random_ids(length, engine, i + 1) : prompts[i];
      engine.check(requests[i]);
      if (addition >= std::ssize(requests[i].prompt)) {
        fail<UsageError>("--addition must be less than the prompt's {} tokens",
                         requests[i].prompt.size());
      }
    }
    return requests;
  }

  /// Leaves in the slots all of each prompt but its addition.
  void read_contexts(Engine& engine, std::vector<Request> requests) const {
    for (Request& request : requests) {
      request.prompt.resize(request.prompt.size() - addition);
      request.max_tokens = 1;
      request.reuse_prefix = false;
    }
    generate_together(engine, requests);
  }

  /// Touches the weights and loads the kernels, with another text than the one that is timed.
  static void warm_up(Engine& engine, Request request) {
    const int length = std::min(kPromptAlignment, static_cast<int>(request.prompt.size()));
    request.prompt = random_ids(length, engine, std::minstd_rand::max());
    request.max_tokens = kWarmUpTokens;
    request.reuse_prefix = false;
    engine.generate(request);
  }
};

}  // namespace

Command bench_command() {
  const auto self = std::make_shared<Bench>();
  Bench& bench = *self;
  return {
      .name = "bench",
      .summary = "Time prompt reading and generation; greedy unless a sampling option is given",
      .options = join(
          {bench.first.options(),
           {option("--tokens", "FILE", "A prompt as ids; repeat it for concurrent streams",
                   bench.token_files),
            number(
                "--prompt-tokens", "N",
                "Instead, a prompt of N random ids for each of --parallel streams (default: 512)",
                bench.prompt_tokens, 1, 1 << 24),
            number("--addition", "N",
                   "Time only the prompt's last N tokens, as a request that continues the rest",
                   bench.addition, 1, 1 << 24),
            number("-n,--max-tokens", "N", "Tokens to generate in each stream (default: 256)",
                   bench.max_tokens, 1),
            number("--repeat", "N", "Runs, whose median is reported (default: 3)", bench.repeats, 1,
                   1 << 16),
            option("--expect", "FILE",
                   "Fail unless the generated ids begin as this file's do; one for each --tokens",
                   bench.expect_files),
            flag("--profile", "Make one more run, and show each stage's time beside its byte floor",
                 bench.profile),
            Option{"--versus", "OPTIONS",
                   "Alternate, in ABBA order, with a second configuration: these model or sampling "
                   "options, or another MODEL, on top of the first",
                   [&bench](const std::string& text) { bench.versus = text; }},
            flag("--json", "Print one JSON object", bench.json)}}),
      .run = [self] { self->run(); }};
}

}  // namespace lode::cli
