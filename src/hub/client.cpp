#include "hub/client.hpp"

#include <charconv>
#include <condition_variable>
#include <mutex>

#include "base/environment.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;
using std::chrono::seconds;

constexpr int kMostRetries = 7;  // two minutes of pauses
constexpr seconds kLongestPause{600};

fs::path cache_folder() {
  if (const auto cache = environment_variable("HF_HUB_CACHE")) return *cache;
  if (const auto home = environment_variable("HF_HOME")) return fs::path(*home) / "hub";
  if (!environment_variable("XDG_CACHE_HOME") && !home_folder()) return {};
  return base_folder("XDG_CACHE_HOME", ".cache") / "huggingface" / "hub";
}

bool may_pass(int status) { return status == 408 || status == 429 || status >= 500; }

/// From "Retry-After: 30", or from a 429's `RateLimit: "resolvers";r=0;t=30`.
seconds pause_asked(const HttpAnswer& answer) {
  std::string text = answer.header("retry-after");
  if (const std::string limit = answer.header("ratelimit"); text.empty() && answer.status == 429) {
    if (const size_t at = limit.find(";t="); at != std::string::npos) text = limit.substr(at + 3);
  }
  int count = 0;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return seconds(count);
}

}  // namespace

Hub Hub::from_environment() {
  Hub hub{.token = std::string(trimmed(environment_variable("HF_TOKEN").value_or(""))),
          .cache = cache_folder()};
  hub.endpoint = std::string(trimmed(environment_variable("HF_ENDPOINT").value_or(hub.endpoint)));
  while (hub.endpoint.ends_with('/')) hub.endpoint.pop_back();
  if (!hub.endpoint.starts_with("https://") && !hub.endpoint.starts_with("http://")) {
    reject("HF_ENDPOINT should start with https://, but is '{}'", hub.endpoint);
  }
  return hub;
}

HttpAnswer Caller::get(const std::string& path) {
  HttpAnswer answer;
  while (!answer.ok()) answer = attempt(path, "", {});
  return answer;
}

HttpAnswer Caller::attempt(const std::string& path, const std::string& range,
                           const BodySink& sink) {
  const HttpCall call{.url = hub_.endpoint + path, .token = hub_.token, .range = range};
  bool has_body = false;
  const BodySink watched = [&](const HttpAnswer& head, std::string_view piece) {
    trust();
    has_body = true;
    sink(head, piece);
    if (head.status == 206) failures_ = 0;  // any other answer starts again from the first byte
  };
  HttpAnswer answer;
  try {
    answer = fetch(call, sink ? watched : sink);
  } catch (const ConnectionError& error) {
    pause(error.what(), {});
    return {};
  }
  trust();
  if (sink && answer.ok() && !has_body) {  // libcurl takes a cut among the headers for their end
    pause("its answer ends before its contents", {});
    return {};
  }
  if (!answer.ok()) {
    if (!may_pass(answer.status)) refuse(call.url, answer.status);
    pause(fmt::format("it answers with status {}", answer.status), pause_asked(answer));
  }
  return answer;
}

void Caller::refuse(const std::string& url, int status) const {
  // To those who may not see a repository, the hub does not tell whether it exists.
  if (status == 401 || status == 403) {
    reject(
        "{1} is unknown, private or gated (status {2}). Check its name; if it is gated, accept its "
        "terms at {0}/{1}, and set HF_TOKEN to a token that may read it",
        hub_.endpoint, repository_, status);
  }
  reject("expected {} to be there, found status {}. Check the name, and HF_ENDPOINT if it is set",
         url, status);
}

void Caller::pause(const std::string& problem, seconds asked) {
  if (asked > kLongestPause) {
    fail("{} asks for a pause of {} s. Try again then, or set HF_TOKEN for a higher limit",
         hub_.endpoint, asked.count());
  }
  if (!trusted_ || failures_ == kMostRetries) {
    fail(
        "cannot download {} from {}: {}. Check the connection and try again, which resumes; or set "
        "HF_ENDPOINT to a mirror",
        repository_, hub_.endpoint, problem);
  }
  const auto time = std::max<std::chrono::milliseconds>(asked, hub_.first_pause * (1 << failures_));
  ++failures_;
  if (time >= seconds(2)) {
    log_info("{}: {}; trying again in {} s", hub_.endpoint, problem, time / seconds(1));
  }
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop_, time, [] { return false; });
}

}  // namespace lode
