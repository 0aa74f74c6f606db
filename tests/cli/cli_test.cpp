#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/file.hpp"
#include "cli/measurement.hpp"
#include "cli/program.hpp"
#include "cli/token_ids.hpp"
#include "support/folders.hpp"
#include "support/oracle.hpp"
#include "support/tolerance.hpp"

namespace lode::test {
namespace {

using testing::HasSubstr;
using Words = std::vector<std::string>;

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

Outcome lode(const Words& words, const std::string& input = "") {
  std::istringstream in(input);
  std::streambuf* terminal = std::cin.rdbuf(in.rdbuf());
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const int status = cli::run_program(words);
  std::cin.rdbuf(terminal);
  return {status, testing::internal::GetCapturedStdout(), testing::internal::GetCapturedStderr()};
}

void expect_failure(const Outcome& outcome, int status, const std::string& text) {
  EXPECT_EQ(outcome.status, status) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr(text));
}

class Cli : public testing::Test {
 protected:
  std::string file(const std::string& name, std::string_view contents) const {
    write_file(folder / name, contents);
    return folder / name;
  }

  /// Runs a command on the model, on the CPU.
  Outcome on_model(const std::string& command, Words words, const std::string& input = "") const {
    words.insert(words.begin(), {command, model, "--device", "cpu", "--threads", "1"});
    const Outcome outcome = lode(words, input);
    EXPECT_EQ(outcome.status == 0, !outcome.err.contains("error: ")) << outcome.err;
    return outcome;
  }

  nlohmann::json bench(Words words) const {
    words.insert(words.end(), {"--json", "-n", "8", "--repeat", "1"});
    return nlohmann::json::parse(on_model("bench", words).out);
  }

  TempFolder folder;
  const Fixture& tiny = fixture("qwen4exp");
  Oracle oracle = tiny.oracle();
  std::string model = tiny.model.write(folder.path());
  std::string prompt = file("prompt.txt", cli::format_ids(oracle.tokens));
};

TEST(Usage, AWrongCallExitsWith2) {
  expect_failure(lode({}), 2, "subcommand");
  expect_failure(lode({"fly"}), 2, "fly");
  expect_failure(lode({"srve"}), 2, "Did you mean serve?");
  expect_failure(lode({"serve", "--prot", "1"}), 2, "Did you mean --port?");
  expect_failure(lode({"run"}), 2, "MODEL is missing");
  expect_failure(lode({"logits", "m.gguf", "--tokens", "t"}), 2, "--out is missing");
  expect_failure(lode({"run", "m.gguf", "--frobnicate"}), 2, "--frobnicate");
  expect_failure(lode({"run", "m.gguf", "--spec", "9"}), 2,
                 "--spec: expected a whole number from 1 to 8");
  expect_failure(lode({"run", "m.gguf", "--device", "tpu"}), 2, "auto|gpu|cpu|reference");
  expect_failure(lode({"run", "m.gguf", "--temperature", "nan"}), 2, "'nan'");
  expect_failure(lode({"run", "m.gguf", "--max-context", "99999999k"}), 2, "--max-context");
  expect_failure(lode({"bench", "m.gguf", "--versus", "--nothing"}), 2, "--versus");
}

TEST(Usage, HelpGoesToStandardOutput) {
  EXPECT_THAT(lode({"--help"}).out, HasSubstr("perplexity"));
  EXPECT_THAT(lode({"run", "--help"}).out, HasSubstr("--print-ids"));
}

TEST(Usage, TheReferencePageIsCurrent) {
  const std::string reference = lode({"--reference"}).out;
  EXPECT_THAT(reference, HasSubstr("--suffix-draft"));
  EXPECT_TRUE(read_file(data_folder() / "../../docs/commands.md").ends_with(reference))
      << "docs/commands.md should end with the output of `lode --reference`";
}

TEST_F(Cli, RunPrintsTheGreedyIds) {
  const Outcome outcome =
      on_model("run", {"--tokens", prompt, "-n", "32", "--temperature", "0", "--print-ids"});
  EXPECT_EQ(outcome.out, cli::format_ids(oracle.greedy));
}

TEST_F(Cli, RunTakesAPromptAsAnArgumentOrFromStandardInput) {
  const auto ids = [&](Words words, const std::string& input = "") {
    words.insert(words.end(), {"-n", "6", "--seed", "1", "--print-ids"});
    return on_model("run", words, input).out;
  };
  EXPECT_EQ(ids({"--raw", "Hi"}), ids({"--raw"}, "Hi"));
  EXPECT_EQ(ids({"--raw", "Hi"}),
            ids({"--tokens", file("hi.txt", lode({"tokenize", model}, "Hi").out)}));
  EXPECT_NE(ids({"--raw", "Hi"}), ids({"Hi"}));
}

TEST_F(Cli, TokenizeKeepsLineEndingsAndFindsTags) {
  EXPECT_EQ(lode({"tokenize", model}, "x\r\n<|im_end|>").out, "120 13 10 302\n");
}

TEST_F(Cli, LogitsWritesEachRow) {
  const std::string out = folder / "out.f32";
  const auto logits = [&](Words words) {
    words.insert(words.end(), {"--tokens", prompt, "--out", out, "--device", "reference"});
    on_model("logits", words);
    const std::string bytes = read_file(out);
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  };
  EXPECT_TRUE(logits_match(logits({"--window", "8"}), oracle.logits, oracle.vocabulary,
                           Tolerance::kFloat32));
  EXPECT_TRUE(logits_match(logits({"--draft"}), oracle.draft_logits, oracle.vocabulary,
                           Tolerance::kFloat32));
}

TEST_F(Cli, PerplexityFollowsFromTheLogits) {
  const std::string text = "Some text, of no great length.";
  const std::string ids = file("ids.txt", lode({"tokenize", model}, text).out);
  const std::vector<Token> tokens = cli::read_ids(ids);
  on_model("logits", {"--tokens", ids, "--out", folder / "out.f32"});
  const MappedFile out(folder / "out.f32");
  double loss = 0;
  for (size_t t = 0; t + 1 < tokens.size(); ++t) {
    const float* row = reinterpret_cast<const float*>(out.bytes().data()) + t * oracle.vocabulary;
    double sum = 0;
    for (int i = 0; i < oracle.vocabulary; ++i) sum += std::exp(row[i]);
    loss += std::log(sum) - row[tokens[t + 1]];
  }

  const std::string report =
      on_model("perplexity", {file("text.txt", text), "--against", "--threads 2"}).out;
  const double perplexity = std::stod(report.substr(report.find(' ')));
  EXPECT_NEAR(std::log(perplexity), loss / static_cast<double>(tokens.size() - 1), 1e-4);
  EXPECT_THAT(report, HasSubstr("KL divergence    0.000000\ntop-1 agreement  100.00%"));
}

TEST_F(Cli, InspectShowsMetadataTypesAndBytes) {
  EXPECT_THAT(lode({"inspect", folder.path()}).out,
              testing::AllOf(HasSubstr("qwen4exp.expert_count"), HasSubstr("BF16"),
                             HasSubstr("Bytes per token"), HasSubstr("mtp.gguf")));
}

TEST_F(Cli, VerifyPassesWithinItsToleranceOnly) {
  TinyModel quantised = tiny.model;
  quantised.type = WeightType::Q8_0;
  quantised.write(folder.path());
  EXPECT_THAT(on_model("verify", {"--tokens", prompt}).out, HasSubstr("Passed"));
  expect_failure(on_model("verify", {"--tokens", prompt, "--tolerance", "0.0001"}), 1, "FAIL");
}

TEST_F(Cli, BenchReportsEveryKey) {
  const nlohmann::json report = bench({"--tokens", prompt, "--tokens", prompt, "--profile"});
  for (const char* key :
       {"device", "threads", "vram_peak_mib", "ram_peak_mib", "load_s", "prompt_ms",
        "prompt_per_second", "decode_per_second", "round_ms", "tokens_per_round", "expert_hit_rate",
        "miss_mb_per_token", "output_sha256"}) {
    EXPECT_TRUE(report.contains(key)) << key;
  }
  EXPECT_EQ(report["prompt_tokens"], 2 * oracle.tokens.size());
  EXPECT_EQ(report["generated_tokens"], 16);
  EXPECT_EQ(report["profile"]["prompt"]["passes"], 2);
}

TEST_F(Cli, BenchTellsWhetherTwoConfigurationsAgree) {
  EXPECT_EQ(bench({"--prompt-tokens", "9", "--versus", "--spec 1"})["outputs_identical"], true);
  EXPECT_EQ(bench({"--prompt-tokens", "9", "--versus", "--temperature 9"})["outputs_identical"],
            false);
}

TEST_F(Cli, BenchChecksTheExpectedIds) {
  const auto expecting = [&](const std::string& path) {
    return on_model("bench", {"--tokens", prompt, "-n", "8", "--repeat", "1", "--expect", path});
  };
  EXPECT_EQ(expecting(file("right.txt", cli::format_ids(oracle.greedy))).status, 0);
  ++oracle.greedy[4];
  expect_failure(expecting(file("wrong.txt", cli::format_ids(oracle.greedy))), 1, "token 5");
}

TEST(Measurement, LeavesOutTheFirst64Tokens) {
  using std::chrono::milliseconds;
  Completion stream;
  stream.timings.prompt_tokens = 100;
  Moment now = stream.timings.start + milliseconds(50);
  stream.timings.rounds.push_back({now, 1});
  for (int i = 0; i < 21; ++i) stream.timings.rounds.push_back({now += milliseconds(99), 3});
  for (int i = 0; i < 10; ++i) stream.timings.rounds.push_back({now += milliseconds(4), 2});
  const cli::Measurement both = cli::measure(std::vector{stream, stream});
  EXPECT_DOUBLE_EQ(both.prompt_per_second, 4000);
  EXPECT_DOUBLE_EQ(both.decode_per_second, 1000);
  EXPECT_DOUBLE_EQ(both.round_ms, 4);
  EXPECT_DOUBLE_EQ(both.tokens_per_round, 2);
}

TEST_F(Cli, FilesFromWindowsAreRead) {
  EXPECT_THAT(cli::read_ids(file("ids.txt",
                                 "\xEF\xBB\xBF"
                                 "1\t2\r\n\r\n3 \r\n")),
              testing::ElementsAre(1, 2, 3));
  const std::string config =
      file("config.json",
           "\xEF\xBB\xBF{\r\n\"max_tokens\": 32, \"temperature\": 0, \"spec\": 2.0, "
           "\"print-ids\": true, \"port\": 1\r\n}\r\n");
  EXPECT_EQ(on_model("run", {"--config", config, "--tokens", prompt, "-n", "3"}).out,
            cli::format_ids(std::span(oracle.greedy).first(3)));
}

TEST_F(Cli, ABadConfigurationIsNamed) {
  const auto with = [&](std::string_view json) {
    return on_model("run", {"Hi", "--config", file("c.json", json)});
  };
  expect_failure(with(R"({"sped": 4})"), 2, "'sped'");
  expect_failure(with(R"({"spec": 40})"), 2, "--spec");
  expect_failure(with(R"({"spec": [4]})"), 2, "array");
  expect_failure(with("[]"), 1, "object");
  expect_failure(with("{"), 1, "c.json");
}

TEST_F(Cli, BadPromptsExitWith1) {
  for (const std::string command : {"run", "bench", "verify", "logits"}) {
    SCOPED_TRACE(command);
    const auto with = [&](const std::string& path) {
      Words words{"--tokens", path, "--max-context", "64"};
      if (command == "logits") words.insert(words.end(), {"--out", folder / "out.f32"});
      return on_model(command, words);
    };
    expect_failure(with(prompt), 1, "--max-context");
    expect_failure(with(file("ids.txt", "1 320")), 1, "0 to 319");
    expect_failure(with(file("ids.txt", "1, 2")), 1, "word 1 is '1,'");
    expect_failure(with(file("ids.txt", "99999999999")), 1, "word 1");
    expect_failure(with(file("ids.txt", "\n")), 1, "empty");
    expect_failure(with(folder / "absent.txt"), 1, "absent.txt");
  }
  EXPECT_FALSE(std::filesystem::exists(folder / "out.f32"));
}

TEST_F(Cli, BadModelsExitWith1) {
  const auto run = [&](const std::string& path, Words words = {}) {
    words.insert(words.begin(), {"run", path, "Hi", "--device", "cpu"});
    return lode(words);
  };
  const std::string bytes = read_file(model);
  expect_failure(run(file("cut.gguf", bytes.substr(0, bytes.size() / 2))), 1, "cut.gguf");
  expect_failure(run(file("corrupt.gguf", "GGUF" + std::string(99, '\xFF'))), 1, "corrupt.gguf");

  std::string unknown_type = bytes;
  const std::string name = "blk.0.ssm_a";  // then one dimension, its extent, and the type
  unknown_type[bytes.find(name + '\1') + name.size() + 4 + 8] = 99;
  expect_failure(run(file("type.gguf", unknown_type)), 1, "99");

  TinyFile contents = tiny.model.main_file();
  const std::string first_shard = contents.write(folder / "split.gguf", 3);
  std::filesystem::remove(folder / "split-00002-of-00003.gguf");
  expect_failure(run(first_shard), 1, "split-00002-of-00003.gguf");

  contents.metadata.set_integer("qwen4exp.context_length", 1 << 24);
  const std::string vast = contents.write(folder / "vast.gguf");
  expect_failure(
      lode({"bench", vast, "--device", "cpu", "--max-context", "16384k", "--parallel", "256"}), 1,
      "free");

  contents.metadata.set_integer("qwen4exp.embedding_length", 128);
  expect_failure(run(contents.write(folder / "shape.gguf")), 1, "[256, 320]");
  contents.metadata.set_string("general.architecture", "gpt9");
  expect_failure(run(contents.write(folder / "alien.gguf")), 1, "gpt9");
  expect_failure(run(model, {"--mtp", vast}), 1, "vast.gguf is not a draft layer");
}

}  // namespace
}  // namespace lode::test
