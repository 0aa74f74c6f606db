#include <algorithm>
#include <memory>

#include "base/bandwidth.hpp"
#include "base/disk.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "base/terminal.hpp"
#include "base/topology.hpp"
#include "cli/command.hpp"
#include "cli/doctor/advice.hpp"
#include "cli/machine.hpp"
#include "cli/model_choice.hpp"
#include "cpu/device.hpp"
#include "hub/store.hpp"
#include "model/self_test.hpp"

namespace lode::cli {
namespace {

namespace fs = std::filesystem;

/// The reference is too slow for a model that reads more for each token.
constexpr size_t kMostTestBytes = 500'000'000;
constexpr int kTestContext = 64;
constexpr double kTolerance = 0.2;

void examine_storage(const std::optional<fs::path>& model, Facts& facts) {
  fs::path place = model ? *model : absolute(Store().root());
  facts.storage = place.string();
  if (model) {
    const Gguf file(*model);
    const auto size = [](const auto& shard) { return shard->size(); };
    place = (*std::ranges::max_element(file.files(), {}, size))->path();
    facts.disk_bandwidth = measure_disk_bandwidth(place);
  }
  while (!is_there(place) && place.has_relative_path()) place = place.parent_path();
  facts.free_disk_bytes = space(place).available;
  facts.is_hard_disk = is_on_hard_disk(place);
}

void examine_devices(const Machine& machine, Facts& facts) {
  const Host& processor = machine.hosts().back();
  facts.card_is_plugged_in = has_nvidia_card();
  facts.card_problem = machine.card_problem();
  facts.processor = processor.device->name();
  facts.has_vector_units = cpu::supported_levels().size() > 1;
  facts.cores = physical_cores();
  facts.free_ram_bytes = processor.room.ram_bytes;
  facts.ram_bandwidth = processor.bandwidth;
  facts.lockable_bytes = locked_memory_limit();
}

void test_kernels(const std::optional<fs::path>& preferred, Device& device) {
  for (const std::optional<fs::path>& path : {preferred, Store().path_of(kStarterModel)}) {
    if (!path) continue;
    const Model model(*path);
    if (model.token_bytes().total() > kMostTestBytes) continue;
    Runner runner(model, device, {.context = kTestContext});
    const double error = largest_error(runner, Depth::kWhole);
    const std::string result =
        fmt::format("on {}, the worst stage is {:.1f}% from the reference with {}", device.name(),
                    100 * error, model.name());
    if (error <= kTolerance) return write_output("Self-test  passed: " + result + "\n");
    fail("the self-test failed: {}. Undo any overclocking, and see `lode verify`", result);
  }
  write_output(fmt::format("Self-test  not run: it needs `lode pull {}`\n", kStarterModel));
}

void examine(const std::string& name) {
  std::optional<fs::path> model = name.empty() ? last_model() : resolve_model(name);
  if (model && !is_there(*model)) model.reset();
  if (!model) model = Store().path_of(kStarterModel);

  Facts facts;
  facts.cards = read_cards(command_output(kCardQuery));  // before Lode takes any of their memory
  facts.card_users = read_card_users(command_output(kUserQuery));
  const Machine machine({});
  examine_devices(machine, facts);
  examine_storage(model, facts);
  write_output(describe(facts));
  write_output(fmt::format("Best model {}\n", best_model(machine.hosts()).release.name));

  const std::vector<std::string> advice = advise(facts);
  write_output(advice.empty() ? "Advice     none\n" : "");
  for (const std::string& line : advice) write_output("Advice     " + line + "\n");
  test_kernels(model, machine.fastest());
}

}  // namespace

Command doctor_command() {
  const auto model = std::make_shared<std::string>();
  return {
      .name = "doctor",
      .summary =
          "Examine the cards, the RAM and the disk, test the kernels, and say what to change",
      .options = {option("MODEL", "MODEL",
                         "The model whose disk to time (default: the last one served)", *model)},
      .run = [model] { examine(*model); }};
}

}  // namespace lode::cli
