// The options that several commands share.
#pragma once

#include <optional>

#include "cli/command.hpp"
#include "engine/options.hpp"
#include "engine/request.hpp"
#include "text/chat.hpp"

namespace lode::cli {

inline constexpr int kMostMib = 1 << 30;

struct ModelSettings {
  std::string model;
  EngineOptions engine;

  /// The model's file or folder. A name from the catalogue is downloaded if need be.
  std::filesystem::path path() const;
};

Option model_argument(std::string& target);
/// The options of every command that loads a model.
std::vector<Option> engine_options(EngineOptions& target);
/// Those, and MODEL as a required argument.
std::vector<Option> model_options(ModelSettings& target);
/// Sets what a server leaves to the plan, and returns the options that say otherwise.
std::vector<Option> serving_options(EngineOptions& target);
Option parallel_option(std::string help, int& target);
/// `--window`, which sends a text through the decode path.
Option window_option(int& target);
/// `--image`, which reads a file each time that it is given.
Option image_option(std::string help, std::vector<ImageFile>& target);

/// Changes to a model's own sampling defaults.
struct SamplingSettings {
  std::optional<float> temperature, top_p, min_p;
  std::optional<int> top_k;
  std::optional<float> presence_penalty, frequency_penalty, repetition_penalty;
  std::optional<uint64_t> seed;

  Sampling over(Sampling defaults) const;
  bool operator==(const SamplingSettings&) const = default;
};

std::vector<Option> sampling_options(SamplingSettings& target);

}  // namespace lode::cli
