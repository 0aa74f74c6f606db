#include <algorithm>
#include <array>
#include <memory>

#include "base/log.hpp"
#include "base/terminal.hpp"
#include "cli/settings.hpp"
#include "cli/token_ids.hpp"
#include "engine/loading.hpp"
#include "model/comparison.hpp"

namespace lode::cli {
namespace {

/// The last tokens go through the decode path, in windows of these sizes.
constexpr std::array kWindows{1, 2, 4, 8};
constexpr int kDecodedTokens = 15;

/// The reference's values after every stage of a pass are kept, which is 5 MB a row at full size.
constexpr int kPassRows = 256;

/// Routers that only round differently meet far fewer near ties than this share of their rows.
constexpr double kMaxNearTies = 1.0 / 3;

std::string_view stage_name(Stage stage) {
  switch (stage) {
    case Stage::kEmbedding:
      return "embedding";
    case Stage::kNgram:
      return "n-gram";
    case Stage::kDeltaNet:
      return "delta net";
    case Stage::kAttention:
      return "attention";
    case Stage::kFeedForward:
      return "feed-forward";
    case Stage::kExperts:
      return "experts";
    case Stage::kJoin:
      return "draft join";
  }
  return "";
}

std::string percent(const Deviation& deviation) {
  return fmt::format("{:.3f}%", 100 * deviation.relative());
}

/// Prints reports, and collects what is wrong in them.
class Verdict {
 public:
  explicit Verdict(double tolerance) : tolerance_(tolerance) {}

  void judge(std::string_view path, const Report& report) {
    write_output(
        fmt::format("{} path, {} rows\nlayer  stage          branch   update  same experts\n", path,
                    report.stages.front().rows));
    for (const StageReport& stage : report.stages) judge(stage);
    write_output(fmt::format("{:>5}  {:<12} {:>8}{}\n\n", "", "logits", percent(report.logits),
                             mark(within(report.logits))));
  }

  void conclude() const {
    const std::string summary = fmt::format(
        "the largest error is {:.3f}% (tolerance {:.3g}%), and {} of {} routed rows met a near tie",
        100 * largest_, 100 * tolerance_, near_ties_, routed_);
    if (faults_ > 0)
      fail("{} stages, marked FAIL, differ from the reference: {}", faults_, summary);
    if (near_ties_ > kMaxNearTies * routed_) fail("too many rows chose other experts: {}", summary);
    write_output(fmt::format("Passed: {}\n", summary));
  }

 private:
  void judge(const StageReport& stage) {
    std::string experts;
    if (stage.stage == Stage::kExperts) {
      experts =
          fmt::format("  {} of {}", stage.rows - stage.near_ties - stage.misrouted, stage.rows);
      if (stage.misrouted > 0) experts += fmt::format(", and {} not near a tie", stage.misrouted);
      routed_ += stage.rows;
      near_ties_ += stage.near_ties;
    }
    const bool branch = within(stage.branch);
    const bool update = within(stage.update);
    write_output(
        fmt::format("{:>5}  {:<12} {:>8} {:>8}{}{}\n", stage.layer, stage_name(stage.stage),
                    is_branch(stage.stage) ? percent(stage.branch) : "", percent(stage.update),
                    experts, mark(branch && update && stage.misrouted == 0)));
  }

  bool within(const Deviation& deviation) {
    largest_ = std::max(largest_, deviation.relative());
    return deviation.relative() <= tolerance_;
  }

  std::string_view mark(bool passed) {
    if (!passed) ++faults_;
    return passed ? "" : "  FAIL";
  }

  double tolerance_;
  double largest_ = 0;
  int faults_ = 0;
  int routed_ = 0;
  int near_ties_ = 0;
};

struct Verify {
  ModelSettings settings;
  std::filesystem::path tokens;
  float tolerance = 0.04F;

  void run() const {
    const EngineOptions& engine = settings.engine;
    const std::vector<Token> ids = read_ids(tokens);
    const Model model = open_model(settings.path(), engine);
    model.check_prompt(ids, engine.max_context);
    const auto size = static_cast<int>(ids.size());
    if (size <= kDecodedTokens) {
      reject("{} has {} ids, but both paths together need {} or more", tokens.string(), size,
             kDecodedTokens + 1);
    }

    const Demand demand{
        .context = size, .rows = engine.prefill > 0 ? engine.prefill : kPassRows, .kv = engine.kv};
    const auto device = open_device(engine.device, engine.threads);
    const auto tested = load_model(model, *device, with_offload(demand, engine));
    const auto plain = open_device(DeviceKind::kReference, engine.threads);
    const auto reference = load_model(model, *plain, demand);
    tested->restart(0, ids);
    const Sequence& sequence = reference->restart(0, ids);

    Report prompt;
    Report decode;
    {
      Progress progress("Comparing", size, "tokens");
      const auto pass = [&](Path path, int count, Report& report) {
        compare_pass(*reference, *tested, path, count, report);
        progress.advance(count);
      };
      while (sequence.unread() > kDecodedTokens) {
        pass(Path::kPrompt,
             std::min(reference->prompt_rows(sequence), sequence.unread() - kDecodedTokens),
             prompt);
      }
      for (const int window : kWindows) pass(Path::kDecode, window, decode);
    }

    Verdict verdict(tolerance);
    verdict.judge("Prompt", prompt);
    verdict.judge("Decode", decode);
    verdict.conclude();
  }
};

}  // namespace

Command verify_command() {
  const auto self = std::make_shared<Verify>();
  return {
      .name = "verify",
      .summary = "Compare a device with the reference, layer by layer",
      .options = join(
          {model_options(self->settings),
           {option("--tokens", "FILE",
                   "16 or more ids; the last 15 take the decode path, in windows of 1, 2, 4 and 8",
                   self->tokens)
                .required(),
            number("--tolerance", "X",
                   "The largest RMS error of a stage, relative to the RMS of its output (default: "
                   "0.04)",
                   self->tolerance, 0.0F)}}),
      .run = [self] { self->run(); }};
}

}  // namespace lode::cli
