// HTTP requests, through libcurl. Any thread may make them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace lode {

/// No answer came, or it broke off.
class ConnectionError : public Error {
 public:
  using Error::Error;
};

struct HttpCall {
  std::string url;
  std::string token{};  // goes to the URL's host alone, never along a redirect to another
  std::string json{};   // the body of a POST; empty for a GET
  std::string range{};  // such as "0-1023"
  int patience = 60;    // seconds without a byte after which the call fails
  bool direct = false;  // whether it bypasses the proxies that the environment names
};

struct HttpAnswer {
  int status = 0;
  std::map<std::string, std::string> headers;  // by their names in lower case
  std::string body;                            // up to 16 MiB; more is an Error

  bool ok() const { return status / 100 == 2; }
  /// Empty if there is none.
  std::string header(const std::string& name) const;
};

/// Takes the next piece of a successful answer's body. It may throw to end the call.
using BodySink = std::function<void(const HttpAnswer& head, std::string_view piece)>;

/// Follows redirects. The body of a success goes to `sink`, if there is one.
HttpAnswer fetch(const HttpCall& call, const BodySink& sink = {});

/// `path` as it stands in a URL.
std::string escape_url_path(std::string_view path);

}  // namespace lode
