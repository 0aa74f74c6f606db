// HTTP/1.1 and server-sent events. Boost is heavy to compile, so it stays behind this header.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

namespace lode {

inline constexpr size_t kMaxHeadBytes = 64 << 10;
inline constexpr size_t kMaxBodyBytes = 32 << 20;
inline constexpr size_t kMaxHeldBodyBytes = 512 << 20;  ///< Of all requests in progress
inline constexpr size_t kMaxConnections = 512;

/// By their names in lower case.
using Headers = std::map<std::string, std::string, std::less<>>;

struct HttpRequest {
  std::string method;  ///< A HEAD arrives as a GET
  std::string path;    ///< Without the query
  std::string query;   ///< After the question mark
  Headers headers;
  std::string body;
  std::stop_token cancel;  ///< The client has gone, or the server is stopping

  /// Empty if there is none.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
  /// Of the query, without any decoding. Empty if there is none.
  std::string_view parameter(std::string_view name) const;
};

/// Takes one `send`, or one `begin_events` and then any number of `write`. None of them waits.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void send(std::string body, std::string_view content_type) = 0;

  /// `heartbeat` is written whenever nothing else has been for a few seconds.
  virtual void begin_events(std::string heartbeat) = 0;
  virtual void write(std::string events) = 0;
};

/// What `admit` or `handle` throws is sent as HttpError::current(), unless a response has begun.
class HttpService {
 public:
  virtual ~HttpService() = default;

  /// More headers for whatever the response will be.
  virtual Headers response_headers(const HttpRequest& request) const = 0;

  /// Sees a request before its body is read, on the thread that serves all connections.
  virtual void admit(const HttpRequest& request) const = 0;

  /// Runs on a thread of the request's own.
  virtual void handle(const HttpRequest& request, Responder& responder) = 0;
};

bool is_ip_address(const std::string& text);

/// Whether an HttpServer on `host` can be reached only from this machine.
bool is_loopback(const std::string& host);

class HttpServer {
 public:
  /// Starts to listen, and to catch SIGINT and SIGTERM.
  HttpServer(const std::string& host, uint16_t port);
  ~HttpServer();

  std::string url() const;

  /// Serves until a signal or `stop` comes. Then cancels the requests in progress and waits for
  /// them.
  void run(HttpService& service, const std::stop_token& stop);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace lode
