// Fetches files from a Hugging Face hub, through libcurl.
#pragma once

#include <filesystem>
#include <string>

namespace lode {

struct Hub {
  std::string endpoint = "https://huggingface.co";
  std::string token;  // goes to the endpoint's host alone, never along a redirect to another

  /// With HF_ENDPOINT and HF_TOKEN, where they are set.
  static Hub from_environment();

  /// Fetches a file from the main branch of `repository`. It appears at `to` whole, or not at all.
  void download(const std::string& repository, const std::string& file,
                const std::filesystem::path& to) const;
};

}  // namespace lode
