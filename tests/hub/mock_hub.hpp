#pragma once

#include <arpa/inet.h>
#include <fmt/core.h>
#include <unistd.h>

#include <functional>
#include <mutex>
#include <thread>

#include "base/error.hpp"
#include "base/file.hpp"

namespace lode::test {

/// An HTTP server on a free loopback port, which gives each request the bytes that `answer` makes
/// of it, one request at a time.
class MockHub {
 public:
  struct Request {
    std::string head;

    std::string path() const {
      const size_t start = head.find(' ') + 1;
      return head.substr(start, head.find(' ', start) - start);
    }

    /// The range of `file` that was asked for, as a hub sends it.
    std::string part_of(std::string_view file) const {
      const size_t at = head.find("Range: bytes=");
      const size_t first = std::stoull(head.substr(head.find('=', at) + 1));
      const size_t last = std::stoull(head.substr(head.find('-', at) + 1));
      return reply(206, file.substr(first, last + 1 - first),
                   fmt::format("Content-Range: bytes {}-{}/{}\r\n", first, last, file.size()));
    }
  };

  explicit MockHub(std::function<std::string(const Request&)> answer) : answer_(std::move(answer)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(listener_.number(), generic, size) != 0 || listen(listener_.number(), 16) != 0 ||
        getsockname(listener_.number(), generic, &size) != 0) {
      fail("cannot listen on the loopback address");
    }
    port_ = ntohs(address.sin_port);
    thread_ = std::jthread([this] { serve(); });
  }

  ~MockHub() { shutdown(listener_.number(), SHUT_RDWR); }

  std::string url(std::string_view host = "127.0.0.1") const {
    return fmt::format("http://{}:{}", host, port_);
  }

  /// The headers of all requests so far.
  std::string heard() const {
    const std::scoped_lock lock(mutex_);
    return heard_;
  }

  static std::string reply(int status, std::string_view body, std::string_view headers = "") {
    return fmt::format("HTTP/1.1 {} \r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}",
                       status, body.size(), headers, body);
  }

 private:
  void serve() {
    for (int number = 0; (number = accept(listener_.number(), nullptr, nullptr)) >= 0;) {
      const Descriptor connection(number);
      Request request;
      for (char letter = 0; !request.head.ends_with("\r\n\r\n") && read(number, &letter, 1) == 1;) {
        request.head += letter;
      }
      {
        const std::scoped_lock lock(mutex_);
        heard_ += request.head;
      }
      const std::string text = answer_(request);
      send(number, text.data(), text.size(), MSG_NOSIGNAL);
    }
  }

  std::function<std::string(const Request&)> answer_;
  Descriptor listener_{socket(AF_INET, SOCK_STREAM, 0)};
  int port_ = 0;
  mutable std::mutex mutex_;
  std::string heard_;
  std::jthread thread_;
};

}  // namespace lode::test
