// The parsers that meet untrusted bytes, each with sound inputs from which to derive others.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/tiny_model.hpp"

namespace lode::fuzz {

class Target {
 public:
  virtual ~Target() = default;

  virtual std::vector<std::string> seeds() = 0;
  /// May throw an InputError. Any other exception is a finding.
  virtual void feed(std::string_view input) = 0;

  /// False if the input is refused.
  bool accepts(std::string_view input);
};

// files.cpp
std::unique_ptr<Target> model_file();
std::unique_ptr<Target> safetensors();
std::unique_ptr<Target> conversation();
// text.cpp
std::unique_ptr<Target> chat_template();
std::unique_ptr<Target> schema();
std::unique_ptr<Target> reply();
// requests.cpp
std::unique_ptr<Target> request();

struct NamedTarget {
  std::string_view name;
  std::unique_ptr<Target> (*make)();
};

inline constexpr auto kTargets = std::to_array<NamedTarget>({{"gguf", model_file},
                                                             {"safetensors", safetensors},
                                                             {"conversation", conversation},
                                                             {"jinja", chat_template},
                                                             {"schema", schema},
                                                             {"reply", reply},
                                                             {"request", request}});

/// Makes a finding of a property that does not hold.
void require(bool holds, std::string_view property);

/// As small as has every part of the architecture.
test::TinyModel least_model(test::Arch arch);

}  // namespace lode::fuzz
