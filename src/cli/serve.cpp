#include <memory>

#include "base/environment.hpp"
#include "base/platform.hpp"
#include "cli/model_choice.hpp"
#include "cli/remote.hpp"
#include "cli/settings.hpp"
#include "engine/engine.hpp"
#include "hub/store.hpp"
#include "server/server.hpp"

namespace lode::cli {
namespace {

struct Serve {
  ModelSettings model;
  ServerOptions server;
  bool lazy = false;

  void run() {
    take_key_from_environment(server);
    check_server_options(server);

    CacheOptions& cache = model.engine.cache;
    if (cache.folder.empty() && cache.disk_mib > 0 && cache.ram_mib != 0) {
      cache.folder = user_folder("XDG_CACHE_HOME", ".cache");
    }

    const std::filesystem::path path =
        model.model.empty() ? default_model(model.engine) : model.path();
    Engine engine(path, model.engine);
    if (!lazy) engine.load();
    remember_model(path);
    if (server.model_name.empty()) server.model_name = engine.model_name();
    serve(engine, server);
  }
};

}  // namespace

Command serve_command() {
  const auto self = std::make_shared<Serve>();
  ServerOptions& server = self->server;
  EngineOptions& engine = self->model.engine;
  return {
      .name = "serve",
      .summary =
          "Answer HTTP requests; without MODEL, with the last one served or else the best for this "
          "machine",
      .options = join(
          {{model_argument(self->model.model),
            option("--host", "ADDRESS",
                   "Where to listen; beyond loopback it needs a key (default: 127.0.0.1)",
                   server.host),
            number("--port", "N", "0 takes any free one (default: 8080)", server.port, 0, 65535),
            option("--api-key", "KEY",
                   "A key that clients must send; may be repeated (default: $LODE_API_KEY)",
                   server.api_keys),
            option("--allowed-host", "NAME",
                   "A name that clients may call the server by, beside localhost; may be repeated",
                   server.allowed_hosts),
            option("--cors-origin", "URL", "A web page that may call the server; may be repeated",
                   server.cors_origins),
            flag("--fetch-images",
                 "Download images that a request names by URL, from any address that this machine "
                 "can reach",
                 server.fetches_images),
            option("--alias", "NAME", "The model's name for clients (default: its own)",
                   server.model_name),
            number("--idle-unload", "S",
                   "Free the device after S seconds without a request; the next one loads the "
                   "model again (default: never)",
                   engine.idle_unload, 0),
            flag("--lazy", "Load the model only when the first request comes", self->lazy),
            option("--slot-save-path", "DIR",
                   "Where clients may save and restore conversations by name (default: nowhere)",
                   server.slot_folder),
            option("--cache-dir", "DIR",
                   fmt::format("Where conversations are saved (default: {})",
                               kOnWindows ? R"(%LOCALAPPDATA%\lode)"
                                          : "$XDG_CACHE_HOME/lode, or ~/.cache/lode"),
                   engine.cache.folder),
            number("--disk-cache-mib", "N",
                   "Disk space for conversations; 0 saves none (default: 32768)",
                   engine.cache.disk_mib, 0, kMostMib)},
           serving_options(engine),
           engine_options(engine)}),
      .run = [self] { self->run(); }};
}

}  // namespace lode::cli
