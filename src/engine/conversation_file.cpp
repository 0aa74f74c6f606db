// The file holds a conversation's last checkpoint and, for clients that rewrite the answer, the one
// before it. After the signature come these items, each followed by its SHA-256:
//
//     the SHA-256 of the cache's key; the head; the tokens;
//     the state of each checkpoint, the last one's first;
//     the last one's pages; those of the earlier one that it does not share.
#include "engine/conversation_file.hpp"

#include <algorithm>

#include "base/disk.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/sha256.hpp"
#include "engine/conversation_cache.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSignature = "Lode conversation 1\n";

struct Head {
  int32_t tokens = 0;
  int32_t earlier_tokens = 0;  // 0 if there is no earlier checkpoint
  int32_t shared_pages = 0;

  int pages() const { return ceil_div(tokens, kPageSize); }
  int earlier_pages() const { return ceil_div(earlier_tokens, kPageSize); }
  int all_pages() const { return pages() + earlier_pages() - shared_pages; }
};

class Reader {
 public:
  explicit Reader(const fs::path& path) : file_(path), name_(path.filename().string()) {
    std::string signature(std::min(kSignature.size(), file_.size()), '\0');
    read(std::as_writable_bytes(std::span(signature)));
    if (signature != kSignature) {
      reject("{} is not a conversation that Lode saved: choose another filename", name_);
    }
  }

  const std::string& name() const { return name_; }
  uint64_t size() const { return file_.size(); }
  uint64_t position() const { return position_; }
  void go_back_to(uint64_t position) { position_ = position; }

  void expect(bool sound) const {
    if (!sound) reject("{} is damaged or cut short: save the conversation again", name_);
  }

  void read_item(std::span<std::byte> out) {
    read(out);
    const std::string expected = sha256(out);
    std::string found(expected.size(), '\0');
    read(std::as_writable_bytes(std::span(found)));
    expect(found == expected);
  }

 private:
  void read(std::span<std::byte> out) {
    expect(out.size() <= file_.size() - position_);
    file_.read(position_, out);
    position_ += out.size();
  }

  MappedFile file_;
  std::string name_;
  uint64_t position_ = 0;
};

/// Leaves the reader at the first state.
std::pair<Head, std::vector<Token>> read_front(Reader& reader, const ConversationCache& cache,
                                               int context) {
  std::string key(sha256(cache.key()).size(), '\0');
  reader.read_item(std::as_writable_bytes(std::span(key)));
  if (key != sha256(cache.key())) {
    reject("{} was saved with another model file, draft layer or kind of device: serve that one",
           reader.name());
  }

  Head head;
  reader.read_item(std::as_writable_bytes(std::span(&head, 1)));
  reader.expect(0 <= head.earlier_tokens && head.earlier_tokens < head.tokens);
  if (head.tokens > context) {
    reject("{} has {} tokens, but the context holds {}: raise --max-context", reader.name(),
           head.tokens, context);
  }
  reader.expect(0 <= head.shared_pages && head.shared_pages <= head.earlier_pages());
  std::vector<Token> tokens(head.tokens);
  reader.read_item(std::as_writable_bytes(std::span(tokens)));
  return {head, std::move(tokens)};
}

/// Reads the states and pages only for their checksums.
void verify_rest(Reader& reader, const Head& head, const ConversationCache& cache) {
  const uint64_t start = reader.position();
  std::vector<std::byte> item(cache.state_bytes());
  reader.read_item(item);
  if (head.earlier_tokens > 0) reader.read_item(item);
  item.resize(cache.page_bytes());
  for (int page = 0; page < head.all_pages(); ++page) reader.read_item(item);
  reader.expect(reader.position() == reader.size());
  reader.go_back_to(start);
}

/// Returns the file's size.
uint64_t write(ConversationCache& cache, std::span<const std::shared_ptr<StateCheckpoint>> saved,
               const fs::path& path) {
  const StateCheckpoint& last = *saved.front();
  Head head{.tokens = static_cast<int32_t>(last.tokens.size())};
  RecordList pages = last.pages;
  for (const auto& earlier : saved.subspan(1)) {
    const auto own = std::ranges::mismatch(earlier->pages, last.pages).in1;
    head.earlier_tokens = static_cast<int32_t>(earlier->tokens.size());
    head.shared_pages = static_cast<int32_t>(own - earlier->pages.begin());
    pages.insert(pages.end(), own, earlier->pages.end());
  }

  AtomicFile file(path);
  const auto append = [&](std::string_view text) { file.append(std::as_bytes(std::span(text))); };
  const auto write_item = [&](const void* data, size_t bytes) {
    const std::span item(static_cast<const std::byte*>(data), bytes);
    file.append(item);
    append(sha256(item));
  };
  append(kSignature);
  const std::string key = sha256(cache.key());
  write_item(key.data(), key.size());
  write_item(&head, sizeof head);
  write_item(last.tokens.data(), sizeof(Token) * last.tokens.size());
  for (const auto& checkpoint : saved) {
    cache.read(checkpoint->state, {},
               [&](size_t, const std::byte* from) { write_item(from, cache.state_bytes()); });
  }
  for (const auto& page : pages) {
    cache.read(nullptr, {&page, 1},
               [&](size_t, const std::byte* from) { write_item(from, cache.page_bytes()); });
  }
  file.commit();
  return file.size();
}

}  // namespace

ConversationFile save_conversation(ConversationCache& cache, const fs::path& path, int label) {
  if (fs::exists(path)) const Reader same_kind(path);
  auto saved = cache.last_used(label);
  if (saved.empty()) {
    reject("slot {0} has no conversation to save: send a request with \"id_slot\": {0} first",
           label);
  }
  saved.resize(std::min<size_t>(saved.size(), 2));

  uint64_t bytes = 0;
  write_privately(path, [&](const fs::path& draft) { bytes = write(cache, saved, draft); });
  return {static_cast<int>(saved.front()->tokens.size()), bytes};
}

ConversationFile restore_conversation(ConversationCache& cache, const fs::path& path, int label,
                                      int context) {
  Reader reader(path);
  const auto [head, tokens] = read_front(reader, cache, context);
  const auto expect_room = [&](bool room) {
    if (room) return;
    reject("{} takes {}, which the cache cannot hold: raise --conversation-cache-mib",
           reader.name(), format_bytes(reader.size()));
  };
  expect_room(cache.can_hold(head.all_pages()));
  verify_rest(reader, head, cache);

  const auto next = [&](size_t bytes) {
    return [&reader, bytes](std::byte* to) { reader.read_item({to, bytes}); };
  };
  RecordList pages(head.all_pages());
  std::ranges::generate(pages, [] { return std::make_shared<Record>(); });
  const auto last_end = pages.begin() + head.pages();
  cache.add(tokens, false, {pages.begin(), last_end}, next(cache.state_bytes()));
  if (head.earlier_tokens > 0) {
    RecordList earlier(pages.begin(), pages.begin() + head.shared_pages);
    earlier.insert(earlier.end(), last_end, pages.end());
    cache.add(std::span(tokens).first(head.earlier_tokens), false, std::move(earlier),
              next(cache.state_bytes()));
  }
  // This lets pages make room for each other by going to disk.
  cache.confirm(tokens, /*resumed_at=*/0, label);
  for (const auto& page : pages) expect_room(cache.copy_page(*page, next(cache.page_bytes())));

  const auto restored = cache.last_used(label);
  expect_room(!restored.empty() && restored.front()->tokens == tokens);
  return {head.tokens, reader.size()};
}

}  // namespace lode
