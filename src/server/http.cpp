// One thread runs a coroutine for each connection, and owns every socket. A request's handler
// blocks on a thread of its own, and posts what it has to say to the first.
#include "server/http.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <set>
#include <thread>

#include "base/platform.hpp"
#include "server/errors.hpp"

namespace lode {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using std::chrono::seconds;

constexpr seconds kPatience{120};  // For a client to send a request, or to take what it is sent
constexpr seconds kHeartbeat{3};
constexpr seconds kLinger{2};
constexpr size_t kReadBytes = 64 << 10;  // Beast reads what its buffer has room for, or else 512

auto into(error_code& error) { return asio::redirect_error(asio::use_awaitable, error); }

tcp::endpoint resolve(const std::string& host, uint16_t port) {
  asio::io_context io;
  error_code error;
  const auto results = tcp::resolver(io).resolve(host, std::to_string(port), error);
  if (error) {
    reject("expected an address of this machine, found '{}' ({}); change --host", host,
           error.message());
  }
  return *results.begin();
}

class Connection : public std::enable_shared_from_this<Connection>, Responder {
 public:
  Connection(tcp::socket socket, HttpService& service, std::set<Connection*>& open)
      : socket_(std::move(socket)), service_(service), open_(open) {
    open_.insert(this);
  }
  ~Connection() override { open_.erase(this); }

  static awaitable<void> serve(std::shared_ptr<Connection> self) {
    bool again = true;
    while (again) again = co_await self->exchange();
    co_await self->linger();
    self->close();
  }

  /// Lets the request in progress, if there is one, say that it was cancelled.
  void wind_down() {
    keep_alive_ = false;
    cancel_.request_stop();
    if (!handling_) close();
  }

  void close() {
    cancel_.request_stop();
    deadline_.cancel();
    error_code error;
    std::ignore = socket_.close(error);
  }

 private:
  using Parser = http::request_parser<http::string_body>;

  /// One request and its response. Returns whether another may follow.
  awaitable<bool> exchange() {
    extra_headers_.clear();
    heartbeat_.clear();
    begun_ = streaming_ = head_only_ = false;
    try {
      if (!co_await read_request()) co_return false;
      handler_ = std::jthread([this] { run_handler(); });
      handling_ = true;
      watch_for_disconnect();
    } catch (const std::exception&) {
      keep_alive_ = false;  // Where the next request would start is not known
      refuse(HttpError::current());
    }
    co_await write_response();
    handler_ = {};
    std::ignore = std::exchange(request_, {});  // An assignment would keep the body's memory
    body_bytes_ = 0;
    co_return keep_alive_&& socket_.is_open();
  }

  /// False if the client has gone.
  awaitable<bool> read_request() {
    Parser parser;
    parser.header_limit(kMaxHeadBytes);
    parser.body_limit(kMaxBodyBytes);
    error_code error;
    close_after(kPatience);
    co_await http::async_read_header(socket_, input_, parser, into(error));
    if (!check(error)) co_return false;

    take_head(parser.get());
    extra_headers_ = service_.response_headers(request_);
    if (open_.size() > kMaxConnections) {
      throw HttpError(503, fmt::format("{} connections are open; close some", kMaxConnections));
    }
    service_.admit(request_);
    hold_body(parser.content_length().value_or(0));
    if (boost::beast::iequals(parser.get()[http::field::expect], "100-continue")) {
      output_ = "HTTP/1.1 100 Continue\r\n\r\n";
      co_await flush();
      close_after(kPatience);
    }
    input_.reserve(kReadBytes);
    while (!error && !parser.is_done()) {
      co_await http::async_read_some(socket_, input_, parser, into(error));
      if (parser.chunked()) hold_body(parser.get().body().size());
    }
    deadline_.cancel();
    request_.body = std::move(parser.get().body());
    co_return check(error) && socket_.is_open();
  }

  /// Small requests always pass, so that a full server still answers for its health.
  void hold_body(size_t bytes) {
    size_t held = bytes - body_bytes_;
    for (const Connection* other : open_) held += other->body_bytes_;
    if (held > kMaxHeldBodyBytes && bytes > kReadBytes) {
      throw HttpError(503, fmt::format("requests in progress hold {} MiB; try again soon",
                                       kMaxHeldBodyBytes >> 20));
    }
    body_bytes_ = bytes;
  }

  /// Throws for a request that is wrong, and returns false for one that did not arrive.
  static bool check(const error_code& error) {
    if (error == http::error::body_limit) {
      throw HttpError(413, fmt::format("expected a body of at most {} MiB", kMaxBodyBytes >> 20));
    }
    if (error == http::error::header_limit) {
      throw HttpError(431, fmt::format("expected at most {} KiB of headers", kMaxHeadBytes >> 10));
    }
    const error_code ended = http::error::end_of_stream;
    if (error.category() == ended.category() && error != ended) {
      throw HttpError(400, "expected an HTTP request, found this: " + error.message());
    }
    return !error;
  }

  void take_head(const Parser::value_type& head) {
    head_only_ = head.method() == http::verb::head;
    chunked_ = head.version() >= 11;
    keep_alive_ = chunked_ && head.keep_alive();
    const std::string_view target(head.target().data(), head.target().size());
    request_.method = head_only_ ? "GET" : std::string(head.method_string());
    request_.path = target.substr(0, target.find('?'));
    request_.query = target.substr(std::min(request_.path.size() + 1, target.size()));
    for (const auto& field : head) {
      std::string name(field.name_string());
      for (char& c : name) c = static_cast<char>(std::tolower(static_cast<uint8_t>(c)));
      request_.headers.emplace(std::move(name), field.value());
    }
    cancel_ = {};
    request_.cancel = cancel_.get_token();
  }

  /// A socket that is readable and has nothing to read has been closed.
  void watch_for_disconnect() {
    socket_.async_wait(tcp::socket::wait_read, [self = shared_from_this()](error_code error) {
      if (error || !self->handling_) return;
      char byte = 0;
      std::ignore = self->socket_.non_blocking(true, error);
      self->socket_.receive(asio::buffer(&byte, 1), tcp::socket::message_peek, error);
      if (error == asio::error::would_block) return self->watch_for_disconnect();
      if (error) self->close();
    });
  }

  void close_after(seconds delay) {
    deadline_.expires_after(delay);
    deadline_.async_wait([self = shared_from_this()](const error_code& error) {
      if (!error) self->close();
    });
  }

  awaitable<void> write_response() {
    while (handling_ || !output_.empty()) {
      if (!output_.empty()) {
        co_await flush();
        continue;
      }
      error_code woken;
      news_.expires_after(kHeartbeat);
      co_await news_.async_wait(into(woken));
      if (!woken && handling_) queue_events(heartbeat_);
    }
    error_code error;
    std::ignore = socket_.cancel(error);  // The watch for a disconnect
  }

  awaitable<void> flush() {
    const std::string bytes = std::exchange(output_, {});
    error_code error;
    close_after(kPatience);
    co_await asio::async_write(socket_, asio::buffer(bytes), into(error));
    deadline_.cancel();
    if (error) close();
  }

  /// Closing with input unread would reset the connection, and could cost the client its response.
  awaitable<void> linger() {
    error_code error;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error);
    close_after(kLinger);
    while (!error) co_await socket_.async_read_some(input_.prepare(kMaxHeadBytes), into(error));
  }

  void queue_head(int status, Headers headers) {
    begun_ = true;
    headers.merge(extra_headers_);
    if (!keep_alive_) headers["connection"] = "close";
    const std::string reason(http::obsolete_reason(http::int_to_status(status)));
    output_ += fmt::format("HTTP/1.1 {} {}\r\n", status, reason);
    for (const auto& [name, value] : headers) output_ += fmt::format("{}: {}\r\n", name, value);
    output_ += "\r\n";
  }

  void queue_whole(int status, const std::string& body, const std::string& type) {
    queue_head(status, {{"content-type", type}, {"content-length", std::to_string(body.size())}});
    if (!head_only_) output_ += body;
  }

  void queue_events(const std::string& events) {
    if (events.empty()) return;
    output_ += chunked_ ? fmt::format("{:x}\r\n{}\r\n", events.size(), events) : events;
  }

  void refuse(const HttpError& error) {
    if (begun_) return close();
    if (error.status() == 429 || error.status() == 503) extra_headers_["retry-after"] = "1";
    if (error.status() == 401) extra_headers_["www-authenticate"] = "Bearer";
    queue_whole(error.status(), error.body(), "application/json");
  }

  // These run on the handler's thread. The connection outlives what they post.

  void post(std::function<void()> change) {
    asio::post(news_.get_executor(), [this, change = std::move(change)] {
      change();
      news_.cancel();
    });
  }

  void run_handler() {
    try {
      service_.handle(request_, *this);
    } catch (const std::exception&) {
      post([this, error = HttpError::current()] { refuse(error); });
    }
    post([this] {
      if (streaming_ && chunked_) output_ += "0\r\n\r\n";
      handling_ = false;
    });
  }

  void send(std::string body, std::string_view content_type) override {
    post([this, body = std::move(body), type = std::string(content_type)] {
      queue_whole(200, body, type);
    });
  }

  void begin_events(std::string heartbeat) override {
    post([this, heartbeat = std::move(heartbeat)] {
      Headers headers = {{"content-type", "text/event-stream"},
                         {"cache-control", "no-cache"},
                         {"x-accel-buffering", "no"}};
      if (chunked_) headers["transfer-encoding"] = "chunked";
      queue_head(200, std::move(headers));
      streaming_ = true;
      heartbeat_ = heartbeat;
    });
  }

  void write(std::string events) override {
    if (!events.empty()) post([this, events = std::move(events)] { queue_events(events); });
  }

  tcp::socket socket_;
  HttpService& service_;
  std::set<Connection*>& open_;
  asio::steady_timer deadline_{socket_.get_executor()};
  asio::steady_timer news_{socket_.get_executor()};  ///< Cancelled to wake write_response
  boost::beast::flat_buffer input_;
  std::string output_;

  HttpRequest request_;
  size_t body_bytes_ = 0;  ///< That it has, or has announced
  Headers extra_headers_;
  std::string heartbeat_;
  std::stop_source cancel_;
  bool keep_alive_ = true;
  bool chunked_ = true;
  bool head_only_ = false;
  bool handling_ = false;
  bool begun_ = false;
  bool streaming_ = false;
  std::jthread handler_;
};

}  // namespace

class HttpServer::Listener {
 public:
  // On Windows, to reuse an address is to share it with a server that is still listening.
  explicit Listener(const tcp::endpoint& endpoint)
      : acceptor_(io_, endpoint, /*reuse_addr=*/!kOnWindows) {}

  tcp::endpoint endpoint() const { return acceptor_.local_endpoint(); }

  void run(HttpService& service, const std::stop_token& stop) {
    signals_.async_wait([this](const error_code& cancelled, int) {
      if (!cancelled) io_.stop();
    });
    asio::co_spawn(io_, accept(service), asio::detached);
    {
      const std::stop_callback stopper(stop, [this] { io_.stop(); });
      io_.run();
    }

    signals_.cancel();
    signals_.clear();  // A second signal ends the process at once
    acceptor_.close();
    for (Connection* connection : open_) connection->wind_down();
    io_.restart();
    io_.run_for(kLinger);
    for (Connection* connection : open_) connection->close();
    io_.restart();
    io_.run();
  }

 private:
  awaitable<void> accept(HttpService& service) {
    asio::steady_timer pause(io_);
    while (acceptor_.is_open()) {
      error_code error;
      tcp::socket socket = co_await acceptor_.async_accept(into(error));
      if (!acceptor_.is_open()) break;
      if (error) {  // Out of descriptors, for example
        pause.expires_after(std::chrono::milliseconds(100));
        co_await pause.async_wait(into(error));
        continue;
      }
      std::ignore = socket.set_option(tcp::no_delay(true), error);
      auto connection = std::make_shared<Connection>(std::move(socket), service, open_);
      asio::co_spawn(io_, Connection::serve(std::move(connection)), asio::detached);
    }
  }

  std::set<Connection*> open_;
  asio::io_context io_;
  tcp::acceptor acceptor_;
  asio::signal_set signals_{io_, SIGINT, SIGTERM};
};

std::string_view HttpRequest::parameter(std::string_view name) const {
  const size_t at = ("&" + query).find(fmt::format("&{}=", name));
  if (at == std::string::npos) return {};
  const std::string_view rest = std::string_view(query).substr(at + name.size() + 1);
  return rest.substr(0, rest.find('&'));
}

bool is_ip_address(const std::string& text) {
  error_code error;
  asio::ip::make_address(text, error);
  return !error;
}

bool is_loopback(const std::string& host) { return resolve(host, 0).address().is_loopback(); }

HttpServer::HttpServer(const std::string& host, uint16_t port) {
  try {
    listener_ = std::make_unique<Listener>(resolve(host, port));
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on port {} of {}: {}; choose another --port or --host", port, host,
         error.code().message());
  }
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  const tcp::endpoint endpoint = listener_->endpoint();
  const std::string address = endpoint.address().to_string();
  if (endpoint.address().is_v6()) return fmt::format("http://[{}]:{}", address, endpoint.port());
  return fmt::format("http://{}:{}", address, endpoint.port());
}

void HttpServer::run(HttpService& service, const std::stop_token& stop) {
  listener_->run(service, stop);
}

}  // namespace lode
