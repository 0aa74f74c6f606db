// Failures as clients see them.
#pragma once

#include <string>
#include <utility>

#include "base/error.hpp"
#include "text/json.hpp"

namespace lode {

class HttpError : public Error {
 public:
  HttpError(int status, const std::string& message, std::string code = "", std::string field = "")
      : Error(message), status_(status), code_(std::move(code)), field_(std::move(field)) {}

  /// The exception being handled, with the status that its class names. A 5xx is logged.
  static HttpError current();

  int status() const { return status_; }

  /// {"type": "error", "error": {...}}, which the clients of OpenAI and of Anthropic both read.
  Json to_json() const;
  std::string body() const;

 private:
  int status_;
  std::string code_;
  std::string field_;
};

}  // namespace lode
