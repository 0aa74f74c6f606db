#include "model/self_test.hpp"

#include <array>
#include <cmath>
#include <random>

#include "base/disk.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/sha256.hpp"
#include "ops/reference.hpp"

namespace lode {
namespace {

/// A card has other kernels for windows of 1, of up to 4 and of up to 8 rows.
constexpr std::array<std::pair<Path, int>, 4> kPasses = {
    {{Path::kPrompt, 4}, {Path::kDecode, 1}, {Path::kDecode, 2}, {Path::kDecode, 5}}};
constexpr int kTokens = 12;

/// Wider than doctor's, since a false alarm here would keep the user from the card.
constexpr double kTolerance = 0.4;

}  // namespace

double largest_error(Runner& tested, Depth depth) {
  const Model& model = tested.model();
  std::minstd_rand random;
  std::vector<Token> tokens(std::min(kTokens, tested.plan().context));
  for (Token& token : tokens) token = static_cast<Token>(random() % model.shape().emittable);
  const auto plain = open_reference(/*threads=*/0);
  Runner reference(model, *plain,
                   {.context = static_cast<int>(tokens.size()), .kv = tested.plan().capacity.kv});
  const Sequence& sequence = reference.restart(0, tokens);
  tested.restart(0, tokens);

  double largest = 0;
  const auto note = [&](double error) {
    if (!std::isnan(largest) && !(error <= largest)) largest = error;
  };
  int routed = 0;
  int misrouted = 0;
  for (const auto& [path, count] : kPasses) {
    if (sequence.unread() == 0) break;
    Report report;
    compare_pass(reference, tested, path, std::min(count, sequence.unread()), report, depth);
    for (const StageReport& stage : report.stages) {
      note(stage.update.relative());
      if (stage.stage == Stage::kExperts) routed += stage.rows;
      misrouted += stage.misrouted;
    }
    note(report.logits.relative());
  }
  if (routed > 0) note(static_cast<double>(misrouted) / routed);
  tested.restart(0);
  return largest;
}

void require_sound_kernels(Runner& runner, const Device& device) {
  const std::string fingerprint = device.fingerprint();
  if (fingerprint.empty()) return;
  const std::filesystem::path folder = state_folder() / "self-tests";
  const std::filesystem::path record =
      folder / sha256(fmt::format("{}\n{}\n{}\n{}", fingerprint, runner.plan().offloads(),
                                  kv_format(runner.plan().capacity.kv, "binary16"),
                                  runner.model().identity()));
  if (is_there(record)) return;

  const double error = largest_error(runner, Depth::kSample);
  if (!(error <= kTolerance)) {
    fail(
        "on the {}, a stage of {} is {:.0f}% from the reference, so its answers would be wrong. "
        "Undo any overclocking, and check the file. `lode verify` shows the stage, and --device "
        "cpu does without the card",
        device.name(), runner.model().name(), 100 * error);
  }
  log_info("Self-test passed: the worst stage is {:.1f}% from the reference", 100 * error);
  if (runner.plan().context < kTokens) return;  // too short to have tried every kernel
  try {
    make_folder(folder);
    write_file(record, fingerprint);
  } catch (const Error& problem) {
    log_warning("the self-test will run again at the next start: {}", problem.what());
  }
}

}  // namespace lode
