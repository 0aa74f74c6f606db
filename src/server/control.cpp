// The routes that take and free the device, and that save and restore a conversation.
#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/stopwatch.hpp"
#include "engine/engine.hpp"
#include "ops/backend.hpp"
#include "server/errors.hpp"
#include "server/query.hpp"
#include "server/routes.hpp"

namespace lode {
namespace {

constexpr double kLongestWait = 3600;
constexpr double kReserveWait = 60;
constexpr size_t kLongestFilename = 200;

/// A web page cannot send this type without the browser asking first.
void require_json(const HttpRequest& request) {
  const std::string_view type = request.header("content-type");
  if (!type.starts_with("application/json")) {
    throw HttpError(415,
                    fmt::format("expected Content-Type: application/json, found '{:.80}'", type));
  }
}

[[noreturn]] void refuse_parameter(const HttpRequest& request, const std::string& name,
                                   std::string_view expected) {
  throw HttpError(
      400, fmt::format("{}: expected {}, found '{:.80}'", name, expected, request.parameter(name)),
      "invalid_value", name);
}

std::chrono::duration<double> read_wait(const HttpRequest& request, double seconds) {
  const std::string_view text = request.parameter("wait");
  if (text.empty()) return std::chrono::duration<double>(seconds);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  const bool in_range = seconds >= 0 && seconds <= kLongestWait;  // which NaN is not
  if (error != std::errc() || end != text.data() + text.size() || !in_range) {
    refuse_parameter(request, "wait", fmt::format("0 to {} seconds", kLongestWait));
  }
  return std::chrono::duration<double>(seconds);
}

void require_idle(bool idle) {
  if (!idle) {
    throw HttpError(409, "a request is in progress: try again later, or add ?wait=SECONDS");
  }
}

int read_slot(std::string_view path) {
  while (path.ends_with('/')) path.remove_suffix(1);
  path.remove_prefix(path.rfind("/slots/") + std::string_view("/slots/").size());
  int slot = -1;
  const char* end = path.data() + path.size();
  if (std::from_chars(std::to_address(path.begin()), end, slot).ptr != end || slot < 0 ||
      slot > kLastSlot) {
    reject("expected /slots/0 to /slots/{}, found /slots/{:.80}", kLastSlot, path);
  }
  return slot;
}

/// A name that is one file inside the folder, on any system.
std::string read_filename(const Field& field) {
  const std::string& name = field.text();
  const auto is_special = [](uint8_t c) { return c < ' ' || c == '/' || c == '\\' || c == ':'; };
  if (name.empty() || name.size() > kLongestFilename || name.starts_with('.') ||
      std::ranges::any_of(name, is_special)) {
    field.mismatch(fmt::format("a name of 1 to {} bytes, with no folder and no leading dot",
                               kLongestFilename));
  }
  return name;
}

}  // namespace

void post_load(const Exchange& exchange) {
  require_json(exchange.request);
  exchange.engine.load();
  get_health(exchange);
}

void post_unload(const Exchange& exchange) {
  require_json(exchange.request);
  require_idle(exchange.engine.unload(read_wait(exchange.request, 0), exchange.request.cancel));
  get_health(exchange);
}

void post_vram(const Exchange& exchange) {
  require_json(exchange.request);
  const auto wanted = static_cast<size_t>(exchange.body["reserve_mib"].integer(0));
  require_idle(exchange.engine.reserve(wanted << 20, read_wait(exchange.request, kReserveWait),
                                       exchange.request.cancel));
  exchange.send({{"status", "ok"},
                 {"loaded", exchange.engine.loaded()},
                 {"reserve_mib", wanted},
                 {"free_mib", exchange.engine.device().free_bytes() >> 20}});
}

void post_slot(const Exchange& exchange) {
  const HttpRequest& request = exchange.request;
  if (exchange.options.slot_folder.empty()) {
    throw HttpError(501, "the server has nowhere to save a slot: start it with --slot-save-path");
  }
  require_json(request);
  const int slot = read_slot(request.path);
  const std::string action(request.parameter("action"));
  const bool saves = action == "save";
  if (!saves && action != "restore") refuse_parameter(request, "action", "save or restore");
  const std::string name = read_filename(exchange.body["filename"]);

  const Stopwatch watch;
  const std::filesystem::path path = exchange.options.slot_folder / name;
  const ConversationFile file = saves ? exchange.engine.save_conversation(path, slot)
                                      : exchange.engine.restore_conversation(path, slot);
  exchange.send({{"id_slot", slot},
                 {"filename", name},
                 {saves ? "n_saved" : "n_restored", file.tokens},
                 {saves ? "n_written" : "n_read", file.bytes},
                 {"timings", {{action + "_ms", 1e3 * watch.seconds()}}}});
}

}  // namespace lode
