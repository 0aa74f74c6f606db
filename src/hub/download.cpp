#include "hub/download.hpp"

#include <atomic>
#include <thread>

#include "base/log.hpp"
#include "hub/part_file.hpp"

namespace lode {
namespace {

constexpr size_t kConnections = 4;
constexpr size_t kWriteBytes = 512 << 10;

/// Ends a request once another has failed.
struct Stopped {};

class Download {
 public:
  Download(const Hub& hub, const RemoteFile& file, PartFile& part, const std::string& title)
      : hub_(hub),
        file_(file),
        part_(part),
        path_(escape_url_path(
            fmt::format("/{}/resolve/{}/{}", file.repository, file.revision, file.path))),
        progress_(title, part.missing_bytes()) {}

  /// Returns the hash of what arrived.
  std::string run() {
    std::string hash;
    std::vector<std::jthread> threads;
    guarded([&] {
      for (size_t i = 0; i < kConnections; ++i) {
        threads.emplace_back([this, i] { guarded([&] { work(/*first=*/i == 0); }); });
      }
      hash = part_.hash(stop_.get_token());
    });
    threads.clear();
    if (failure_) std::rethrow_exception(failure_);
    return hash;
  }

 private:
  enum class Ranges : uint8_t { kUnknown, kServed, kIgnored };

  /// The first failure stops all threads.
  void guarded(const auto& action) {
    try {
      action();
    } catch (...) {
      if (stop_.request_stop()) failure_ = std::current_exception();
    }
    announce(Ranges::kIgnored);  // whoever still waits to hear has nothing to do
  }

  /// The first connection finds out whether the hub serves ranges, and the others wait to hear.
  void work(bool first) {
    Caller caller(hub_, file_.repository, stop_.get_token());
    if (!first) {
      ranges_.wait(Ranges::kUnknown);
      if (ranges_ == Ranges::kIgnored) return;
      caller.trust();
    }
    for (size_t piece = 0; (piece = next_piece_++) < part_.pieces();) {
      while (part_.next_of(piece) < part_.end_of(piece)) {
        if (stop_.stop_requested()) return;
        request(caller, part_.next_of(piece), part_.end_of(piece));
      }
    }
  }

  void announce(Ranges found) {
    if (Ranges unknown = Ranges::kUnknown; ranges_.compare_exchange_strong(unknown, found)) {
      ranges_.notify_all();
    }
  }

  /// Narrows [at, end) to what the answer holds, which is the whole file if it ignores the range.
  void locate(const HttpAnswer& head, uint64_t& at, uint64_t& end) {
    if (head.status == 200 && ranges_ != Ranges::kServed) {
      const std::string length = head.header("content-length");
      if (!length.empty() && length != std::to_string(file_.bytes)) refuse();
      at = 0;
      end = file_.bytes;
      return announce(Ranges::kIgnored);
    }
    const std::string range = head.header("content-range");
    if (range != fmt::format("bytes {}-{}/{}", at, end - 1, file_.bytes)) refuse();
    announce(Ranges::kServed);
  }

  void request(Caller& caller, uint64_t at, uint64_t end) {
    std::string held;
    const auto flush = [&] {
      progress_.advance(part_.write(at, std::as_bytes(std::span(held))));
      at += held.size();
      held.clear();
    };
    bool located = false;
    const auto take = [&](const HttpAnswer& head, std::string_view piece) {
      if (stop_.stop_requested()) throw Stopped();
      if (!std::exchange(located, true)) locate(head, at, end);
      if (at + held.size() + piece.size() > end) refuse();
      held += piece;
      if (held.size() >= kWriteBytes) flush();
    };
    const HttpAnswer answer = caller.attempt(path_, fmt::format("{}-{}", at, end - 1), take);
    flush();
    if (answer.ok() && at != end) refuse();
  }

  [[noreturn]] void refuse() const {
    reject(
        "expected {} of {} to have {} bytes, but {} sends something else. Try again, or set "
        "HF_ENDPOINT to another mirror",
        file_.path, file_.repository, file_.bytes, hub_.endpoint);
  }

  const Hub& hub_;
  const RemoteFile& file_;
  PartFile& part_;
  std::string path_;
  Progress progress_;
  std::atomic<size_t> next_piece_ = 0;
  std::atomic<Ranges> ranges_ = Ranges::kUnknown;
  std::stop_source stop_;
  std::exception_ptr failure_;
};

}  // namespace

std::filesystem::path part_path(const std::filesystem::path& to) { return to.string() + ".part"; }

void download(const Hub& hub, const RemoteFile& file, const std::filesystem::path& to,
              const std::string& title) {
  PartFile part(part_path(to), file.bytes, hub.piece_bytes);
  std::string found;
  try {
    found = Download(hub, file, part, title).run();
  } catch (...) {
    if (part.missing_bytes() == part.size()) remove(part_path(to));
    throw;
  }
  if (found != file.sha256) {
    remove(part_path(to));  // or every later attempt would meet the same bytes
    reject(
        "{} from {}: expected the SHA-256 {}, found {}. Try again, or set HF_ENDPOINT to another "
        "mirror",
        file.path, hub.endpoint, file.sha256, found);
  }
  part.commit(to);
}

}  // namespace lode
