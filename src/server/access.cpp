#include "server/access.hpp"

#include <algorithm>
#include <cctype>

#include "base/sha256.hpp"
#include "server/errors.hpp"

namespace lode {
namespace {

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  const auto lower = [](uint8_t c) { return std::tolower(c); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

bool lists(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::any_of(names,
                             [&](const auto& one) { return equal_ignoring_case(one, name); });
}

std::vector<std::string_view> keys_of(const ServerOptions& options) {
  std::vector<std::string_view> keys;
  for (const std::string_view list : options.api_keys) {
    for (size_t begin = 0; begin <= list.size(); begin += keys.back().size() + 1) {
      keys.push_back(list.substr(begin, list.find(',', begin) - begin));
    }
  }
  return keys;
}

/// Compares digests, so that the time taken tells nothing of a key, not even its length.
bool is_key(const ServerOptions& options, std::string_view offered) {
  const std::string digest = sha256(offered);
  bool found = false;
  for (const std::string_view key : keys_of(options)) {
    const std::string own = sha256(key);
    volatile int difference = 0;  // or the compiler could stop at the first
    for (size_t i = 0; i < own.size(); ++i) difference = difference | (own[i] ^ digest[i]);
    found |= difference == 0;
  }
  return found;
}

bool has_key(const ServerOptions& options, const HttpRequest& request) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view authorization = request.header("authorization");
  const bool bearer = equal_ignoring_case(authorization.substr(0, kScheme.size()), kScheme);
  return (bearer && is_key(options, authorization.substr(kScheme.size()))) ||
         is_key(options, request.header("x-api-key"));
}

bool is_own_host(const ServerOptions& options, std::string_view host) {
  const std::string name(host.starts_with('[') ? host.substr(1, host.find(']') - 1)
                                               : host.substr(0, host.find(':')));
  return host.empty() || equal_ignoring_case(name, "localhost") || is_ip_address(name) ||
         lists(options.allowed_hosts, name);
}

bool is_invited(const ServerOptions& options, std::string_view origin) {
  return lists(options.cors_origins, origin) || lists(options.cors_origins, "*");
}

}  // namespace

void check_keys(const ServerOptions& options) {
  if (std::ranges::contains(keys_of(options), "")) {
    reject("--api-key: expected keys with commas between them, found an empty one");
  }
  if (options.api_keys.empty() && !is_loopback(options.host)) {
    reject("other machines can reach {}, so the server needs a key; add --api-key", options.host);
  }
}

void check_access(const ServerOptions& options, const HttpRequest& request, bool open) {
  if (!options.api_keys.empty()) {
    if (open || has_key(options, request)) return;
    throw HttpError(401, "expected one of the server's keys in Authorization: Bearer or x-api-key",
                    "invalid_api_key");
  }
  const std::string host(request.header("host"));
  if (!is_own_host(options, host)) {
    throw HttpError(403,
                    "expected localhost or an IP address in Host; for another name, start the "
                    "server with --allowed-host or --api-key");
  }
  const std::string_view origin = request.header("origin");
  if (request.headers.contains("origin") && !is_invited(options, origin) &&
      !lists({"http://" + host, "https://" + host}, origin)) {
    throw HttpError(403,
                    "expected the server's own address in Origin; for another site, start the "
                    "server with --cors-origin");
  }
}

Headers cors_headers(const ServerOptions& options, const HttpRequest& request) {
  const std::string_view origin = request.header("origin");
  if (origin.empty() || !is_invited(options, origin)) return {};
  Headers headers = {{"access-control-allow-origin", std::string(origin)}, {"vary", "Origin"}};
  if (request.method == "OPTIONS") {
    headers.emplace("access-control-allow-methods", "GET, POST");
    headers.emplace("access-control-allow-headers",
                    request.header("access-control-request-headers"));
  }
  return headers;
}

}  // namespace lode
