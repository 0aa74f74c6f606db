#include "engine/checkpoint_files.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/disk.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/sha256.hpp"
#include "base/thread_pool.hpp"
#include "ops/batch.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr size_t kChecksumSize = 64;
constexpr size_t kMostManifestBytes = size_t{128} << 20;
/// The folder is measured again after this fraction of the limit has been written.
constexpr uint64_t kMeasurements = 16;

struct ManifestHead {
  uint32_t tokens = 0;
  uint32_t anchor = 0;
};

struct FoundFile {
  fs::path path;
  fs::file_time_type used;
  uint64_t bytes = 0;
};

/// The files that the store has written under `folder`, finished or not, the oldest first.
std::vector<FoundFile> find_files(const fs::path& folder) {
  std::vector<FoundFile> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path kind = entry->path().extension();
    if (kind != ".page" && kind != ".checkpoint" && kind != ".part") continue;
    std::error_code gone;
    FoundFile file{entry->path(), entry->last_write_time(gone), 0};
    if (!gone) file.bytes = entry->file_size(gone);
    if (!gone) files.push_back(std::move(file));
  }
  std::ranges::sort(files, {}, &FoundFile::used);
  return files;
}

void write(const fs::path& path, std::span<const std::byte> head, std::span<const std::byte> tail) {
  AtomicFile file(path);
  file.append(head);
  file.append(tail);
  file.commit_lazily();
  std::error_code gone;
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write, gone);
}

}  // namespace

CheckpointFiles::CheckpointFiles(const fs::path& cache_folder, const std::string& key,
                                 uint64_t limit, size_t state_bytes)
    : root_(cache_folder / "conversations"),
      folder_(root_ / fmt::format("v{}-{:.32}", kVersion, sha256(key))),
      limit_(limit),
      state_bytes_(state_bytes) {
  make_room(0);
}

fs::path CheckpointFiles::page_path(const std::string& checksum) const {
  return folder_ / (checksum + ".page");
}

std::vector<StateCheckpoint> CheckpointFiles::list(size_t most) const {
  std::vector<FoundFile> files = find_files(folder_);
  std::erase_if(files,
                [](const FoundFile& file) { return file.path.extension() != ".checkpoint"; });

  std::vector<StateCheckpoint> checkpoints;
  std::map<std::string, std::shared_ptr<Record>> pages;
  for (const FoundFile& file : std::span(files).last(std::min(most, files.size()))) {
    try {
      checkpoints.push_back(read_manifest(file.path));
    } catch (const Error& error) {
      log_warning("removing a saved conversation: {}", error.what());
      remove(file.path);
      continue;
    }
    for (std::shared_ptr<Record>& page : checkpoints.back().pages) {
      page = pages.try_emplace(page->file->checksum, page).first->second;
    }
  }
  return checkpoints;
}

StateCheckpoint CheckpointFiles::read_manifest(const fs::path& path) const {
  const auto expect = [&](bool sound) {
    if (!sound) fail("{} is damaged", path.string());
  };
  const MappedFile file(path);
  ManifestHead head;
  expect(file.size() > state_bytes_ + sizeof head &&
         file.size() < state_bytes_ + kMostManifestBytes);
  std::string manifest(file.size() - state_bytes_, '\0');
  file.read(state_bytes_, std::as_writable_bytes(std::span(manifest)));
  expect(sha256(manifest) == path.stem().string());

  std::memcpy(&head, manifest.data(), sizeof head);
  const size_t token_bytes = sizeof(Token) * head.tokens;
  const auto page_count = ceil_div<size_t>(head.tokens, kPageSize);
  size_t at = sizeof head + token_bytes;
  expect(head.tokens > 0 && manifest.size() == at + (1 + page_count) * kChecksumSize);

  StateCheckpoint checkpoint;
  checkpoint.anchor = head.anchor != 0;
  checkpoint.tokens.resize(head.tokens);
  std::memcpy(checkpoint.tokens.data(), manifest.data() + sizeof head, token_bytes);
  for (; at < manifest.size(); at += kChecksumSize) {
    const std::string checksum = manifest.substr(at, kChecksumSize);
    expect(checksum.find_first_not_of("0123456789abcdef") == std::string::npos);
    auto& record = checkpoint.state ? checkpoint.pages.emplace_back() : checkpoint.state;
    record = std::make_shared<Record>();
    record->file = {checkpoint.pages.empty() ? path : page_path(checksum), checksum};
  }
  return checkpoint;
}

std::vector<RecordFile> CheckpointFiles::write_pages(
    std::span<const std::span<const std::byte>> pages) {
  uint64_t bytes = 0;
  for (const auto page : pages) bytes += page.size();
  make_room(bytes);

  std::vector<RecordFile> files(pages.size());
  const auto count = static_cast<int>(pages.size());
  ThreadPool(count, ThreadPool::Spin{}).run(count, [&](int index, int /*thread*/) {
    const std::string checksum = sha256(pages[index]);
    files[index] = {page_path(checksum), checksum};
    write(files[index].path, pages[index], {});
  });
  return files;
}

RecordFile CheckpointFiles::write_checkpoint(const StateCheckpoint& checkpoint,
                                             std::span<const std::byte> state,
                                             std::span<const RecordFile> pages) {
  const std::span tokens = checkpoint.tokens;
  const ManifestHead head{static_cast<uint32_t>(tokens.size()), checkpoint.anchor ? 1U : 0U};
  const std::string checksum = sha256(state);
  std::string manifest(reinterpret_cast<const char*>(&head), sizeof head);
  manifest.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  manifest += checksum;
  for (const RecordFile& page : pages) manifest += page.checksum;

  const fs::path path = folder_ / (sha256(manifest) + ".checkpoint");
  make_room(state.size() + manifest.size());
  write(path, state, std::as_bytes(std::span(manifest)));
  return {path, checksum};
}

/// Creates the folders too, since the user may empty the cache at any time.
void CheckpointFiles::make_room(uint64_t bytes) {
  make_private_folder(root_);
  make_private_folder(folder_);
  if (bytes >= allowance_) {
    const std::vector<FoundFile> files = find_files(root_);
    uint64_t used = 0;
    for (const FoundFile& file : files) used += file.bytes;
    std::error_code unknown;
    const fs::space_info disk = fs::space(root_, unknown);
    const uint64_t limit = unknown ? limit_ : std::min(limit_, (used + disk.available) / 2);
    if (bytes > limit) {
      fail("{} has room for {}, but {} are needed", root_.string(), format_bytes(limit),
           format_bytes(bytes));
    }

    allowance_ = std::max(bytes, limit / kMeasurements);
    for (const FoundFile& file : files) {
      if (used + allowance_ <= limit) break;
      remove(file.path);
      used -= file.bytes;
    }
  }
  allowance_ -= bytes;
}

void CheckpointFiles::read(const RecordFile& file, std::span<std::byte> out) {
  try {
    MappedFile(file.path).read(0, out);
    if (sha256(out) != file.checksum) fail("{} is damaged", file.path.string());
  } catch (const Error&) {
    remove(file.path);
    throw;
  }
}

bool CheckpointFiles::mark_used(const RecordFile& file) {
  std::error_code gone;
  fs::last_write_time(file.path, fs::file_time_type::clock::now(), gone);
  return !gone;
}

void CheckpointFiles::remove(const fs::path& path) {
  std::error_code gone;
  fs::remove(path, gone);
}

}  // namespace lode
