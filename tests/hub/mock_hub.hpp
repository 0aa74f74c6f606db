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
/// of its path.
class MockHub {
 public:
  explicit MockHub(std::function<std::string(const std::string& path)> answer)
      : answer_(std::move(answer)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(listener_.number(), generic, size) != 0 || listen(listener_.number(), 4) != 0 ||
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
      std::string request;
      for (char letter = 0; !request.ends_with("\r\n\r\n") && read(number, &letter, 1) == 1;) {
        request += letter;
      }
      {
        const std::scoped_lock lock(mutex_);
        heard_ += request;
      }
      const size_t start = request.find(' ') + 1;
      const std::string text = answer_(request.substr(start, request.find(' ', start) - start));
      send(number, text.data(), text.size(), MSG_NOSIGNAL);
    }
  }

  std::function<std::string(const std::string&)> answer_;
  Descriptor listener_{socket(AF_INET, SOCK_STREAM, 0)};
  int port_ = 0;
  mutable std::mutex mutex_;
  std::string heard_;
  std::jthread thread_;
};

}  // namespace lode::test
