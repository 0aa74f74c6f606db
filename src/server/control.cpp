// The routes that take and free the device.
#include <nlohmann/json.hpp>

#include "engine/engine.hpp"
#include "server/errors.hpp"
#include "server/routes.hpp"

namespace lode {
namespace {

/// A web page cannot send this type without the browser asking first.
void require_json(const HttpRequest& request) {
  const std::string_view type = request.header("content-type");
  if (!type.starts_with("application/json")) {
    throw HttpError(415,
                    fmt::format("expected Content-Type: application/json, found '{:.80}'", type));
  }
}

}  // namespace

void post_load(const Exchange& exchange) {
  require_json(exchange.request);
  exchange.engine.load();
  get_health(exchange);
}

void post_unload(const Exchange& exchange) {
  require_json(exchange.request);
  if (!exchange.engine.unload()) {
    throw HttpError(409, "a request is in progress: unload again when it has ended");
  }
  get_health(exchange);
}

}  // namespace lode
