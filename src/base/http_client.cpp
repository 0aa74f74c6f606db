#include "base/http_client.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <memory>

#include "base/shared_library.hpp"
#include "base/strings.hpp"

namespace lode {
namespace {

constexpr size_t kMostBodyBytes = size_t{16} << 20;
constexpr long kReceiveBytes = 512 << 10;

// NOLINTBEGIN(bugprone-macro-parentheses): it names a member
#ifdef CURL_STATICLIB
#define LODE_CURL(name) decltype(&curl_##name) name = &curl_##name
#else
/// Loaded on first use: linking the system's would pull some thirty libraries into every start.
const SharedLibrary& libcurl() {
  static const auto library = SharedLibrary::open("libcurl.so.4");
  if (!library) fail("this needs libcurl: install the package libcurl4");
  return *library;
}

#define LODE_CURL(name) \
  decltype(&curl_##name) name = libcurl().function<decltype(curl_##name)>("curl_" #name)
#endif
// NOLINTEND(bugprone-macro-parentheses)

struct Curl {
  LODE_CURL(global_init);
  LODE_CURL(easy_init);
  LODE_CURL(easy_cleanup);
  LODE_CURL(easy_setopt);
  LODE_CURL(easy_getinfo);
  LODE_CURL(easy_perform);
  LODE_CURL(easy_nextheader);
  LODE_CURL(slist_append);
  LODE_CURL(slist_free_all);
#undef LODE_CURL

  Curl() { global_init(CURL_GLOBAL_DEFAULT); }
};

const Curl& curl() {
  static const Curl loaded;
  return loaded;
}

class Transfer {
 public:
  Transfer(const HttpCall& call, const BodySink& sink) : call_(call), sink_(sink) {
    if (!handle_) fail("libcurl could not start a transfer");
    set(CURLOPT_URL, call.url.c_str());
    set(CURLOPT_USERAGENT, "lode");
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_NOSIGNAL, 1L);
    // On Windows, a list of revoked certificates that is out of reach would fail the call.
    set(CURLOPT_SSL_OPTIONS, long{CURLSSLOPT_REVOKE_BEST_EFFORT});
    set(CURLOPT_BUFFERSIZE, kReceiveBytes);
    set(CURLOPT_CONNECTTIMEOUT, long{call.patience});
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, long{call.patience});
    set(CURLOPT_ERRORBUFFER, problem_.data());
    set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
    set(CURLOPT_WRITEDATA, this);
    if (call.direct) set(CURLOPT_NOPROXY, "*");
    if (!call.range.empty()) set(CURLOPT_RANGE, call.range.c_str());
    if (!call.token.empty()) authorise(call.token);
    if (!call.json.empty()) {
      headers_.reset(curl().slist_append(nullptr, "Content-Type: application/json"));
      set(CURLOPT_HTTPHEADER, headers_.get());
      set(CURLOPT_POSTFIELDS, call.json.c_str());
    }
  }

  HttpAnswer run() {
    const CURLcode result = curl().easy_perform(handle_.get());
    if (failure_) std::rethrow_exception(failure_);
    if (result != CURLE_OK) throw ConnectionError(problem_.data());
    read_head();
    return std::move(answer_);
  }

 private:
  void set(CURLoption option, auto value) { curl().easy_setopt(handle_.get(), option, value); }

  /// libcurl drops credentials when a redirect changes the host, the port or the scheme.
  void authorise(const std::string& token) {
    if (has_controls(token)) reject("the key or token holds a line break: copy it again");
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, token.c_str());
  }

  void read_head() {
    if (answer_.status != 0) return;
    long status = 0;
    curl().easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    answer_.status = static_cast<int>(status);
    constexpr int kLastRequest = -1;
    for (curl_header* header = nullptr;
         (header = curl().easy_nextheader(handle_.get(), CURLH_HEADER, kLastRequest, header));) {
      answer_.headers[lower_case(header->name)] = header->value;
    }
  }

  void take(std::string_view piece) {
    read_head();
    if (sink_ && answer_.ok()) return sink_(answer_, piece);
    if (answer_.body.size() + piece.size() > kMostBodyBytes) {
      fail("expected at most {} bytes from {}, found more", kMostBodyBytes, call_.url);
    }
    answer_.body += piece;
  }

  /// No exception may pass through libcurl, so a failure is kept and the transfer is stopped.
  static size_t receive(char* data, size_t /*one*/, size_t size, void* context) noexcept {
    auto& self = *static_cast<Transfer*>(context);
    try {
      self.take({data, size});
      return size;
    } catch (...) {
      self.failure_ = std::current_exception();
      return 0;
    }
  }

  const HttpCall& call_;
  const BodySink& sink_;
  HttpAnswer answer_;
  std::exception_ptr failure_;
  std::array<char, CURL_ERROR_SIZE> problem_{};
  std::unique_ptr<curl_slist, decltype(Curl::slist_free_all)> headers_{nullptr,
                                                                       curl().slist_free_all};
  std::unique_ptr<CURL, decltype(Curl::easy_cleanup)> handle_{curl().easy_init(),
                                                              curl().easy_cleanup};
};

}  // namespace

std::string HttpAnswer::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpAnswer fetch(const HttpCall& call, const BodySink& sink) { return Transfer(call, sink).run(); }

std::string escape_url_path(std::string_view path) {
  std::string escaped;
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool plain = std::isalnum(byte) != 0 || std::string_view("/-._~").contains(letter);
    escaped += plain ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace lode
