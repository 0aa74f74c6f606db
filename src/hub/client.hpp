// Requests to a Hugging Face hub.
#pragma once

#include <chrono>
#include <filesystem>
#include <stop_token>
#include <string>

#include "base/http_client.hpp"

namespace lode {

struct Hub {
  std::string endpoint = "https://huggingface.co";
  std::string token{};  // goes to the endpoint's host alone, never along a redirect to another
  std::filesystem::path cache{};                // where Hugging Face's own tools keep their files
  std::chrono::milliseconds first_pause{1000};  // before a retry; it doubles with each
  uint64_t piece_bytes = uint64_t{64} << 20;    // of a file, in one request

  /// From HF_ENDPOINT, HF_TOKEN, and HF_HUB_CACHE or HF_HOME.
  static Hub from_environment();
};

/// Makes requests about one repository, and decides when a failure is final.
class Caller {
 public:
  /// `stop` cuts a pause short.
  Caller(const Hub& hub, std::string repository, std::stop_token stop = {})
      : hub_(hub), repository_(std::move(repository)), stop_(std::move(stop)) {}

  /// The answer to a GET of `path` under the endpoint, after as many attempts as it takes.
  HttpAnswer get(const std::string& path);

  /// One attempt. After a failure that may pass, it pauses and returns an answer that is not ok.
  /// Throws for any other, and for too many in a row during which `sink` got nothing.
  HttpAnswer attempt(const std::string& path, const std::string& range, const BodySink& sink);

  /// A hub that has never answered is given up at once, since that is rarely a passing fault.
  void trust() { trusted_ = true; }

 private:
  [[noreturn]] void refuse(const std::string& url, int status) const;
  void pause(const std::string& problem, std::chrono::seconds asked);

  const Hub& hub_;
  std::string repository_;
  std::stop_token stop_;
  int failures_ = 0;
  bool trusted_ = false;
};

}  // namespace lode
