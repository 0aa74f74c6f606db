#pragma once

#include "cli/command.hpp"
#include "server/server.hpp"
#include "text/json.hpp"

namespace lode::cli {

/// The key that LODE_API_KEY or STRATA_API_KEY holds, unless `server` has its own.
void take_key_from_environment(ServerOptions& server);

/// A running server, for the commands that call one.
class Remote {
 public:
  /// They have the names of `serve`'s, so that one configuration file serves both.
  std::vector<Option> options();

  /// Without /v1.
  std::string url() const;
  /// Empty if none was given.
  std::string key() const;

  /// A GET, or a POST if there is a body. Throws a ConnectionError if nothing answers, and an Error
  /// for a refusal.
  Json call(const std::string& route, const std::string& body = "") const;

 private:
  ServerOptions server_;
};

}  // namespace lode::cli
