#include "hub/download.hpp"

#include <curl/curl.h>

#include <array>
#include <memory>
#include <optional>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/shared_library.hpp"

namespace lode {
namespace {

constexpr long kStallSeconds = 60;

SharedLibrary open_curl() {
  auto library = SharedLibrary::open("libcurl.so.4");
  if (!library)
    fail("downloading needs libcurl: install the package libcurl4, or name a GGUF file");
  return *library;
}

/// Loaded on first use: linking libcurl would pull some thirty libraries into every start.
struct Curl {
  SharedLibrary library = open_curl();
  decltype(&curl_easy_init) init = library.function<decltype(curl_easy_init)>("curl_easy_init");
  decltype(&curl_easy_cleanup) cleanup =
      library.function<decltype(curl_easy_cleanup)>("curl_easy_cleanup");
  decltype(&curl_easy_setopt) set =
      library.function<decltype(curl_easy_setopt)>("curl_easy_setopt");
  decltype(&curl_easy_getinfo) get =
      library.function<decltype(curl_easy_getinfo)>("curl_easy_getinfo");
  decltype(&curl_easy_perform) perform =
      library.function<decltype(curl_easy_perform)>("curl_easy_perform");
};

/// One request, whose body goes to a file.
class Transfer {
 public:
  explicit Transfer(const std::filesystem::path& to) : file_(to), name_(to.filename()) {
    if (!handle_) fail("libcurl could not start a transfer");
    set(CURLOPT_USERAGENT, "lode");
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kStallSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    set(CURLOPT_ERRORBUFFER, problem_.data());
    set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
    set(CURLOPT_WRITEDATA, this);
  }

  void run(const std::string& url, const std::string& token) {
    set(CURLOPT_URL, url.c_str());
    if (!token.empty()) {  // libcurl drops credentials when a redirect changes host, port or scheme
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, token.c_str());
    }
    const CURLcode result = curl_.perform(handle_.get());
    if (failure_) std::rethrow_exception(failure_);
    if (result != CURLE_OK) {
      const auto status = get<long>(CURLINFO_RESPONSE_CODE);
      fail("cannot download {}: {}. {}, or name a GGUF file that you have", url, problem_.data(),
           status == 401 || status == 403 ? "Set HF_TOKEN to a token that may read it"
                                          : "Check the connection, set HF_ENDPOINT to a mirror");
    }
    file_.commit();
  }

 private:
  void set(CURLoption option, auto value) { curl_.set(handle_.get(), option, value); }

  template <class T>
  T get(CURLINFO what) const {
    T value{};
    curl_.get(handle_.get(), what, &value);
    return value;
  }

  /// No exception may pass through libcurl, so a failure is kept and the transfer is stopped.
  static size_t receive(char* data, size_t /*one*/, size_t size, void* context) noexcept {
    auto& self = *static_cast<Transfer*>(context);
    try {
      if (!self.progress_) {
        const auto total = self.get<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T);
        self.progress_.emplace("Downloading " + self.name_, std::max<curl_off_t>(total, 0));
      }
      self.file_.append(std::as_bytes(std::span(data, size)));
      self.progress_->advance(size);
      return size;
    } catch (...) {
      self.failure_ = std::current_exception();
      return 0;
    }
  }

  Curl curl_;
  AtomicFile file_;
  std::string name_;
  std::optional<Progress> progress_;
  std::exception_ptr failure_;
  std::array<char, CURL_ERROR_SIZE> problem_{};
  std::unique_ptr<CURL, decltype(Curl::cleanup)> handle_{curl_.init(), curl_.cleanup};
};

}  // namespace

Hub Hub::from_environment() {
  Hub hub{.token = environment_variable("HF_TOKEN").value_or("")};
  hub.endpoint = environment_variable("HF_ENDPOINT").value_or(hub.endpoint);
  while (hub.endpoint.ends_with('/')) hub.endpoint.pop_back();
  return hub;
}

void Hub::download(const std::string& repository, const std::string& file,
                   const std::filesystem::path& to) const {
  Transfer(to).run(fmt::format("{}/{}/resolve/main/{}", endpoint, repository, file), token);
}

}  // namespace lode
