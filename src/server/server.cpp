#include "server/server.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "engine/device_health.hpp"
#include "engine/engine.hpp"
#include "server/access.hpp"
#include "server/errors.hpp"
#include "server/routes.hpp"

namespace lode {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;  ///< One that ends in a slash takes any name after it
  void (*handler)(const Exchange&);
  bool open = false;  ///< Needs no key
};

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/chat/completions", post_chat_completions},
    {"POST", "/completions", post_completions},
    {"POST", "/messages", post_messages},
    {"POST", "/messages/count_tokens", post_count_tokens},
    {"POST", "/responses", post_responses},
    {"POST", "/apply-template", post_apply_template},
    {"POST", "/tokenize", post_tokenize},
    {"POST", "/detokenize", post_detokenize},
    {"POST", "/load", post_load},
    {"POST", "/unload", post_unload},
    {"POST", "/vram", post_vram},
    {"POST", "/slots/", post_slot},
    {"GET", "/health", get_health, true},
    {"GET", "/api/health", get_health, true},
    {"GET", "/models", get_models},
    {"GET", "/models/", get_model},
    {"GET", "/props", get_props},
    {"GET", "/slots", get_slots},
    {"GET", "/status", get_status},
    {"GET", "/metrics", get_metrics},
    {"GET", "/metrics/prometheus", get_prometheus_metrics},
    {"GET", "/monitor", get_monitor},
    {"GET", "", get_web_file, true},
    {"GET", "/web/", get_web_file, true},
});

/// Clients disagree on whether a base URL has /v1 in it, so a path may have it any number of times.
const Route* find_route(std::string_view path) {
  while (path.ends_with('/')) path.remove_suffix(1);
  while (path.starts_with("/v1/")) path.remove_prefix(3);
  const auto* route = std::ranges::find_if(kRoutes, [&](const Route& one) {
    return one.path.ends_with('/') ? path.starts_with(one.path) : path == one.path;
  });
  return route == kRoutes.end() ? nullptr : route;
}

class Service : public HttpService {
 public:
  Service(Engine& engine, const ServerOptions& options) : engine_(engine), options_(options) {}

  Headers response_headers(const HttpRequest& request) const override {
    Headers headers = cors_headers(options_, request);
    headers.merge(page_headers(request.path));
    return headers;
  }

  void admit(const HttpRequest& request) const override {
    const Route* route = find_route(request.path);
    const bool preflight = request.method == "OPTIONS";
    check_access(options_, request, preflight || (route && route->open));
    if (!route) {
      throw HttpError(404,
                      fmt::format("there is no route {:.200}; a client's base URL ends in /v1, "
                                  "and GET /v1/models shows that the server is up",
                                  request.path));
    }
    if (request.method != route->method && !preflight) {
      throw HttpError(405, fmt::format("expected {}, found {:.20}", route->method, request.method));
    }
  }

  void handle(const HttpRequest& request, Responder& responder) override {
    if (request.method == "OPTIONS") return responder.send("", "text/plain");
    const bool has_body = request.method == "POST" && !request.body.empty();
    const Json body = has_body ? parse_json(request.body, "the request's body") : Json::object();
    find_route(request.path)
        ->handler({request, Field(body), responder, engine_, options_, activity_, tool_order_});
  }

 private:
  Engine& engine_;
  const ServerOptions& options_;
  Activity activity_;
  ToolOrder tool_order_;
};

HttpServer listen(const ServerOptions& options) {
  check_keys(options);
  return {options.host, options.port};
}

}  // namespace

void check_server_options(const ServerOptions& options) {
  listen(options);
  std::error_code error;
  if (!options.slot_folder.empty()) std::filesystem::create_directories(options.slot_folder, error);
  if (error) {
    reject("cannot create {}: {}; choose another --slot-save-path", options.slot_folder.string(),
           error.message());
  }
}

void serve(Engine& engine, const ServerOptions& options,
           const std::function<void(const std::string& url)>& on_listening) {
  HttpServer server = listen(options);
  Service service(engine, options);
  log_info("listening on {}", server.url());
  if (on_listening) on_listening(server.url());
  server.run(service, engine.health().lost());
  engine.health().require();
  log_info("stopped");
}

}  // namespace lode
