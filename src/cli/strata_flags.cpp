#include "cli/strata_flags.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <memory>

#include "base/log.hpp"
#include "base/strings.hpp"

namespace lode::cli {
namespace {

/// Why a flag does nothing.
struct Reason {
  std::string_view text;
  enum class Weight : uint8_t {
    kNeedless,  // Lode does the job in another way
    kLacking,   // it runs, but not as the flag asks
    kFatal,     // to run at all would go against the flag's purpose
  } weight;
};

using enum Reason::Weight;

constexpr Reason kFromGguf{"Lode finds what it needs in the GGUF files or beside them", kNeedless};
constexpr Reason kOwnCache{
    "the conversation cache places its own checkpoints, within --conversation-cache-mib",
    kNeedless};
constexpr Reason kOwnReader{
    "the n-gram table's rows are always read from the file as they are needed", kNeedless};
constexpr Reason kOwnRanking{
    "the cache of experts adapts in every round, and `serve` keeps its ranking in --cache-dir",
    kNeedless};
constexpr Reason kOwnRam{
    "RAM that cannot hold all experts prefers those that the card lacks; --resident-budget-gib "
    "limits it",
    kNeedless};
constexpr Reason kGrowingKv{"beside a cache of experts, the KV cache always takes VRAM as it fills",
                            kNeedless};
constexpr Reason kNoReserve{
    "Lode leaves 2 GiB of the free RAM; --resident-budget-gib and --conversation-cache-mib say "
    "what it may take",
    kLacking};
constexpr Reason kOneCard{
    "Lode uses one card, the first: leave this out, and choose it with CUDA_VISIBLE_DEVICES",
    kFatal};
constexpr Reason kNoScaling{"Lode does not stretch a model's trained context: leave this out",
                            kFatal};

struct Flag {
  std::string_view name;
  std::string_view value;  // empty for a switch
  const Reason* reason;
  std::string_view neutral{};  // the values that ask for what Lode does anyway
};

constexpr auto kFlags = std::to_array<Flag>({
    {"--pack", "DIR", &kFromGguf},
    {"--ple-gguf", "FILE", &kFromGguf},
    {"--ple-io", "MODE", &kOwnReader},
    {"--prompt-cache", "N", &kOwnCache},
    {"--prompt-cache-every", "N", &kOwnCache},
    {"--conversation-cache-slots", "N", &kOwnCache},
    {"--expert-profile", "FILE", &kOwnRanking},
    {"--expert-profile-save", "FILE", &kOwnRanking},
    {"--adapt-every", "N", &kOwnRanking},
    {"--adapt-swaps", "N", &kOwnRanking},
    {"--resident-experts", "", &kOwnRam, "false"},
    {"--kv-grow", "", &kGrowingKv, "false"},
    {"--ram-keep-gib", "N", &kNoReserve, "0"},
    {"--gpu", "N", &kOneCard, "0"},
    {"--gpus", "LIST", &kOneCard, "0"},
    {"--layer-split", "LIST", &kOneCard, "auto"},
    {"--rope-scaling", "KIND", &kNoScaling, "none"},
});

using Translate = std::string (*)(const std::string&);

/// A flag that is one of Lode's under another name, or with further values.
struct Synonym {
  std::string_view name;
  std::string_view own;
  Translate translate;  // gives nothing for a value that stands for the default
};

std::string same(const std::string& text) { return text; }

/// Of auto:MAX, the most is taken.
std::string prefill_rows(const std::string& text) {
  if (text == "0" || text == "auto") return "";
  return text.starts_with("auto:") ? text.substr(text.find(':') + 1) : text;
}

/// Where the tower runs follows from --device, so only turning it off says anything.
std::string tower_file(const std::string& mode) {
  return mode == "off" || mode == "no" || mode == "none" ? "off" : "";
}

constexpr auto kSynonyms = std::to_array<Synonym>({
    {"--context", "--max-context", same},
    {"--batch", "--parallel", same},
    {"--pool-workers", "--threads",  // those come on top of the calling thread
     [](const std::string& text) { return std::to_string(parse_number(text, 0, 1023) + 1); }},
    {"--spec", "--spec", [](const std::string& text) { return text == "0" ? "1" : text; }},
    {"--prefill", "--prefill", prefill_rows},
    {"--vision", "--mmproj", tower_file},
});

/// The flags that were given in vain, by their reason.
using Unused = std::map<const Reason*, std::vector<std::string>>;

Option* find_option(Command& command, std::string_view name) {
  const auto found = std::ranges::find(command.options, name, &Option::long_name);
  return found == command.options.end() ? nullptr : &*found;
}

void add_hidden(Command& command, std::string_view name, std::string_view value,
                std::function<void(const std::string&)> set) {
  if (find_option(command, name) != nullptr) return;
  command.options.push_back({.name = std::string(name),
                             .value = std::string(value),
                             .help = "",
                             .set = std::move(set),
                             .is_hidden = true});
}

void add_synonym(Command& command, const Synonym& synonym) {
  Option* own = find_option(command, synonym.own);
  if (own == nullptr) return;
  const auto set = [own_set = own->set, &synonym](const std::string& text) {
    if (const std::string value = synonym.translate(text); !value.empty() || text.empty())
      own_set(value);
  };
  if (synonym.name == synonym.own) own->set = set;
  add_hidden(command, synonym.name, "N", set);
}

void report(const Unused& unused) {
  for (const auto& [reason, names] : unused) {
    if (reason->weight == kNeedless) {
      log_info("No need for {}: {}", joined(names, ", "), reason->text);
    } else {
      log_warning("going on without {}: {}", joined(names, ", "), reason->text);
    }
  }
}

}  // namespace

void add_strata_flags(Command& command) {
  if (find_option(command, "--max-context") == nullptr) return;
  for (const Synonym& synonym : kSynonyms) add_synonym(command, synonym);

  const auto unused = std::make_shared<Unused>();
  for (const Flag& flag : kFlags) {
    add_hidden(command, flag.name, flag.value, [unused, &flag](const std::string& text) {
      if (std::ranges::contains(split(flag.neutral, '|'), text)) return;
      if (flag.reason->weight == kFatal) throw UsageError(std::string(flag.reason->text));
      (*unused)[flag.reason].emplace_back(flag.name);
    });
  }
  command.run = [unused, run = std::move(command.run)] {
    report(*unused);
    run();
  };
}

}  // namespace lode::cli
