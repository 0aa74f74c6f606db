// The models that Lode can fetch by name.
#pragma once

#include <span>
#include <vector>

#include "formats/weight_type.hpp"
#include "hub/download.hpp"

namespace lode {

/// The name of a small model that runs on any machine.
inline constexpr std::string_view kStarterModel = "smollm2-135m";

/// A checkpoint that is converted after it has been downloaded.
struct CatalogueEntry {
  struct File {
    std::string name;
    std::string sha256;  // empty for a small file that its publisher may still edit
  };

  std::string name;
  std::string repository;
  std::vector<File> files;
  uint64_t download_bytes = 0;
  WeightType type = WeightType::Q8_0;
};

std::span<const CatalogueEntry> catalogue();

/// Downloads and converts a model. After a failure, the files that arrived whole are kept beside
/// `out` for the next attempt.
void pull(const CatalogueEntry& entry, const Hub& hub, const std::filesystem::path& out);

}  // namespace lode
