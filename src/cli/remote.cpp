#include "cli/remote.hpp"

#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/http_client.hpp"
#include "base/strings.hpp"

namespace lode::cli {
namespace {

constexpr int kStatusSeconds = 5;
constexpr int kAnswerSeconds = 600;  // the model may have to load, or the request to wait its turn

std::string checked_host(const std::string& host) {
  const bool has_port = split(host, ':').size() == 2;
  if (host.empty() || has_port ||
      lower_case(host).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_:") != host.npos) {
    fail<UsageError>("expected a name or an IP address, with its port in --port, but found '{}'",
                     host);
  }
  return host;
}

}  // namespace

void take_key_from_environment(ServerOptions& server) {
  for (const char* variable : {"LODE_API_KEY", "STRATA_API_KEY"}) {
    const auto key = environment_variable(variable);
    if (key && server.api_keys.empty()) server.api_keys = {*key};
  }
}

std::vector<Option> Remote::options() {
  return {Option{"--host", "ADDRESS", "Where the server runs (default: 127.0.0.1)",
                 [this](const std::string& text) { server_.host = checked_host(text); }},
          number("--port", "N", "Its port (default: 8080)", server_.port, 1, 65535),
          option("--api-key", "KEY", "Its key (default: $LODE_API_KEY)", server_.api_keys)};
}

std::string Remote::url() const {
  std::string host = server_.host;
  if (host == "0.0.0.0") host = "127.0.0.1";
  if (host == "::") host = "::1";
  if (host.contains(':')) host = "[" + host + "]";
  return fmt::format("http://{}:{}", host, server_.port);
}

std::string Remote::key() const {
  ServerOptions server = server_;
  take_key_from_environment(server);
  if (server.api_keys.empty()) return "";
  return std::string(trimmed(split(server.api_keys.front(), ',').front()));
}

Json Remote::call(const std::string& route, const std::string& body) const {
  HttpAnswer answer;
  try {
    answer = fetch({.url = url() + route,
                    .token = key(),
                    .json = body,
                    .patience = body.empty() ? kStatusSeconds : kAnswerSeconds,
                    .direct = true});
  } catch (const ConnectionError&) {
    fail<ConnectionError>("no server answers at {}: start `lode serve`, or give --host and --port",
                          url());
  }
  if (answer.status == 401) {
    fail("{} wants {} key: give --api-key, or set LODE_API_KEY", url(),
         key().empty() ? "a" : "another");
  }
  if (!answer.ok()) {
    fail("{}{} answers with status {}: {:.300}", url(), route, answer.status,
         printable(answer.body));
  }
  return parse_json(answer.body, url() + route);
}

}  // namespace lode::cli
