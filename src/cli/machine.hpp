#pragma once

#include <memory>

#include "engine/options.hpp"
#include "hub/suitability.hpp"

namespace lode::cli {

/// What a device has free now, and its memory's bandwidth, which on a CPU takes a moment to
/// measure.
Host survey(const Device& device, int threads);

/// The devices that the options allow: the card if it can be used, and then the CPU.
class Machine {
 public:
  explicit Machine(const EngineOptions& options);

  std::span<const Host> hosts() const { return hosts_; }
  Device& fastest() const { return *devices_.front(); }
  /// Why there is no card among them, unless there is one or none was wanted.
  const std::string& card_problem() const { return card_problem_; }

 private:
  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<Host> hosts_;
  std::string card_problem_;
};

bool is_card(const Device& device);

}  // namespace lode::cli
