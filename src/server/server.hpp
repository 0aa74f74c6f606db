// The HTTP server. docs/api.md describes what it speaks.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace lode {

class Engine;

struct ServerOptions {
  std::string host = "127.0.0.1";          ///< Beyond loopback, a key is required
  uint16_t port = 8080;                    ///< 0 takes any free one
  std::string model_name;                  ///< What /v1/models lists
  std::vector<std::string> api_keys;       ///< Each may hold several, with commas between them
  std::vector<std::string> allowed_hosts;  ///< Names accepted in `Host`, beside localhost
  std::vector<std::string> cors_origins;   ///< Web pages that may call the server
  std::filesystem::path slot_folder;       ///< Where clients may save conversations; empty: nowhere
  bool fetches_images = false;             ///< From the http and https URLs in a request
};

/// Throws what serve() would throw about `options`, such as a port in use. Call it before the
/// model is loaded, so that a mistake costs no wait.
void check_server_options(const ServerOptions& options);

/// Logs "listening on http://HOST:PORT" and answers requests until SIGINT or SIGTERM. If the device
/// is lost, it ends the requests and throws a LostDeviceError.
void serve(Engine& engine, const ServerOptions& options,
           const std::function<void(const std::string& url)>& on_listening = {});

}  // namespace lode
