#include "cli/doctor/advice.hpp"

#include <cstdlib>

#include "base/log.hpp"
#include "base/platform.hpp"
#include "base/strings.hpp"

namespace lode::cli {
namespace {

constexpr int kDesktopMib = 1536;             // of VRAM, which a desktop and a browser take
constexpr double kOneChannel = 28e9;          // above what one channel of DDR4 delivers
constexpr int kCoresToFillTwoChannels = 4;    // fewer measure the cores rather than the RAM
constexpr double kSlowestSolidState = 300e6;  // above what a hard disk delivers

/// The lines that have `columns` values. The last value may hold commas.
std::vector<std::vector<std::string>> table(std::string_view text, size_t columns) {
  std::vector<std::vector<std::string>> rows;
  for (const std::string& line : split(text, '\n')) {
    std::vector<std::string> values = split(line, ',');
    if (values.size() < columns) continue;
    values[columns - 1] = joined(std::span(values).subspan(columns - 1), ",");
    for (std::string& value : values) value = printable(trimmed(value));
    rows.push_back(values);
  }
  return rows;
}

int number_in(const std::string& text) {
  return static_cast<int>(std::strtol(text.c_str(), nullptr, 10));
}
std::string from_mib(int mib) { return format_bytes(static_cast<uint64_t>(mib) << 20); }

void advise_on(const CardFacts& card, const Facts& facts, std::vector<std::string>& advice) {
  if (card.used_mib > kDesktopMib) {
    advice.push_back(fmt::format(
        "Other programs hold {} of the {}'s memory{}{}. Close them to make room for a larger model "
        "or context.",
        from_mib(card.used_mib), card.name, facts.card_users.empty() ? "" : ": ",
        joined(facts.card_users, ", ")));
  }
  if (card.lanes > 0 && card.lanes < card.most_lanes) {
    advice.push_back(fmt::format(
        "The {} uses {} of its {} PCIe lanes, which slows loading and switching conversations. "
        "Unless that is only to save power while idle, move it to the slot next to the processor, "
        "and see whether an M.2 drive shares that slot's lanes.",
        card.name, card.lanes, card.most_lanes));
  }
}

}  // namespace

std::vector<CardFacts> read_cards(std::string_view text) {
  std::vector<CardFacts> cards;
  for (const auto& row : table(text, 7)) {
    cards.push_back({number_in(row[0]), number_in(row[1]), number_in(row[2]), number_in(row[3]),
                     number_in(row[4]), row[5], row[6]});
  }
  return cards;
}

std::vector<std::string> read_card_users(std::string_view text) {
  std::vector<std::string> users;
  for (const auto& row : table(text, 2)) {
    users.push_back(
        fmt::format("{} (pid {})", row[1].substr(row[1].find_last_of("/\\") + 1), row[0]));
  }
  return users;
}

std::string describe(const Facts& facts) {
  std::string text;
  for (const CardFacts& card : facts.cards) {
    text += fmt::format(
        "Card       {}, driver {}; {} of {} in use{}\n", card.name, card.driver,
        from_mib(card.used_mib), from_mib(card.memory_mib),
        card.lanes > 0 ? fmt::format("; PCIe {} x{}", card.link_generation, card.lanes) : "");
  }
  if (!facts.card_problem.empty())
    text += fmt::format("Card       none in use: {}\n", facts.card_problem);
  return text + fmt::format(
                    "Processor  {}, {} cores\n"
                    "RAM        {} free, read at {:.0f} GB/s; locking is {}\n"
                    "Disk       {} free at {}{}\n",
                    facts.processor, facts.cores, format_bytes(facts.free_ram_bytes),
                    facts.ram_bandwidth / 1e9,
                    facts.lockable_bytes ? "limited to " + format_bytes(*facts.lockable_bytes)
                                         : "unlimited",
                    format_bytes(facts.free_disk_bytes), facts.storage,
                    facts.disk_bandwidth
                        ? fmt::format(", read at {:.0f} MB/s", *facts.disk_bandwidth / 1e6)
                        : "");
}

std::vector<std::string> advise(const Facts& facts) {
  std::vector<std::string> advice;
  const bool uses_card = facts.card_problem.empty();
  if (!uses_card && !facts.cards.empty()) {
    advice.push_back(fmt::format("Lode cannot use the card, because {}.", facts.card_problem));
  } else if (!uses_card && facts.card_is_plugged_in) {
    advice.push_back(fmt::format(
        "An NVIDIA card is plugged in, but its driver does not answer. Install the driver{}.",
        kOnWindows ? " and restart" : ", restart, and build again with ./run.sh"));
  }
  for (const CardFacts& card : facts.cards) advise_on(card, facts, advice);

  if (facts.disk_bandwidth ? *facts.disk_bandwidth < kSlowestSolidState : facts.is_hard_disk) {
    advice.push_back(fmt::format(
        "{} is on {}. Loading takes minutes there, and Flash-Next reads the disk for every token. "
        "Move the models to an SSD, and set XDG_DATA_HOME to a folder on it.",
        facts.storage, facts.is_hard_disk ? "a hard disk" : "a slow disk"));
  }
  if (facts.cores >= kCoresToFillTwoChannels && facts.ram_bandwidth < kOneChannel) {
    advice.emplace_back(
        "The RAM is slow, which limits every model that runs on the CPU. Put a module in each "
        "channel, and turn on XMP or EXPO in the firmware.");
  }
  if (!uses_card && !facts.has_vector_units) {
    advice.emplace_back(
        "The processor offers no AVX2, so Lode takes its slowest kernels. In a virtual machine, "
        "pass "
        "the host's CPU model through.");
  }
  return advice;
}

}  // namespace lode::cli
