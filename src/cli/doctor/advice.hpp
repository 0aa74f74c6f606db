// What `lode doctor` makes of a machine's facts. Nothing here looks at the machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lode::cli {

/// A number that nvidia-smi does not know is 0.
struct CardFacts {
  int memory_mib = 0;
  int used_mib = 0;
  int link_generation = 0;
  int lanes = 0;
  int most_lanes = 0;
  std::string driver;
  std::string name;
};

struct Facts {
  std::vector<CardFacts> cards;
  std::vector<std::string> card_users;  // such as "ollama (pid 12)"
  bool card_is_plugged_in = false;
  std::string card_problem;  // why Lode cannot use one; empty if it can

  std::string processor;
  bool has_vector_units = true;
  int cores = 0;
  uint64_t free_ram_bytes = 0;
  double ram_bandwidth = 0;
  std::optional<uint64_t> lockable_bytes;  // empty if there is no limit

  std::string storage;  // the model's file, or the folder that models go to
  uint64_t free_disk_bytes = 0;
  bool is_hard_disk = false;
  std::optional<double> disk_bandwidth;
};

inline constexpr const char* kCardQuery =
    "nvidia-smi --format=csv,noheader,nounits --query-gpu=memory.total,memory.used,"
    "pcie.link.gen.max,pcie.link.width.current,pcie.link.width.max,driver_version,name";
inline constexpr const char* kUserQuery =
    "nvidia-smi --format=csv,noheader,nounits --query-compute-apps=pid,process_name";

/// From the output of those two commands.
std::vector<CardFacts> read_cards(std::string_view text);
std::vector<std::string> read_card_users(std::string_view text);

std::string describe(const Facts& facts);

/// What to change, the weightiest first.
std::vector<std::string> advise(const Facts& facts);

}  // namespace lode::cli
