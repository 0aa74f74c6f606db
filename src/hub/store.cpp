#include "hub/store.hpp"

#include <algorithm>
#include <sstream>

#include "base/disk.hpp"
#include "base/environment.hpp"
#include "base/log.hpp"
#include "base/sha256.hpp"
#include "base/strings.hpp"
#include "hub/convert.hpp"
#include "hub/download.hpp"

namespace lode {
namespace {

namespace fs = std::filesystem;

/// Holds the model's name, and then a line for each file: its SHA-256, its size and its name.
constexpr std::string_view kManifest = ".lode-manifest";
constexpr std::string_view kConverted = "-";  // in place of a SHA-256

fs::path last_model_file() { return state_folder() / "last-model"; }

/// As Hugging Face's cache spells names, which never hold two dashes in a row.
std::string flattened(std::string_view name) {
  return joined(split(joined(split(name, '/'), "--"), ':'), "--");
}

std::optional<StoredModel> read_manifest(const fs::path& folder) {
  if (!is_there(folder / kManifest)) return std::nullopt;
  std::istringstream lines(read_file(folder / kManifest));
  StoredModel model{.name = "", .folder = folder, .files = {}};
  std::getline(lines, model.name);
  for (RemoteFile file; std::getline(lines >> file.sha256 >> file.bytes >> std::ws, file.path);) {
    if (file.name() == file.path && !file.path.starts_with('.')) model.files.push_back(file);
  }
  if (model.files.empty()) return std::nullopt;
  return model;
}

void write_manifest(const StoredModel& model) {
  std::string text = model.name + "\n";
  for (const RemoteFile& file : model.files) {
    text += fmt::format("{} {} {}\n", file.sha256, file.bytes, file.path);
  }
  const fs::path path = model.folder / kManifest;
  if (!is_there(path) || read_file(path) != text) write_file(path, text);  // the disk may be full
}

bool is_in_place(const fs::path& folder, const RemoteFile& file) {
  std::error_code error;
  const uintmax_t size = file_size(folder / file.name(), error);
  return !error && (size == file.bytes || file.sha256 == kConverted);
}

/// Deletes a file, and whatever an interrupted download or conversion left of it.
void discard(const fs::path& folder, const RemoteFile& file) {
  remove(folder / file.name());
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string name = path.filename().string();
    if (name.starts_with(file.name() + ".") && name.ends_with(".part")) remove(path);
  }
}

void hold(const FolderLock& lock, std::string_view name) {
  if (!lock) fail("another lode is downloading {}: wait for it, or stop it", name);
}

bool holds_same(const fs::path& path, const RemoteFile& file) {
  if (std::error_code error; file_size(path, error) != file.bytes) return false;
  constexpr size_t kStep = size_t{1} << 20;
  const MappedFile contents(path);
  Progress progress("Checking " + path.string(), file.bytes);
  Sha256 hash;
  std::vector<std::byte> buffer(kStep);
  for (uint64_t at = 0; at < file.bytes; at += kStep) {
    const auto part = std::span(buffer).first(std::min<uint64_t>(kStep, file.bytes - at));
    contents.read(at, part);
    hash.add(part);
    progress.advance(part.size());
  }
  return hash.finish() == file.sha256;
}

/// Brings one model's folder up to date.
class Pull {
 public:
  Pull(const Store& store, const Release& release, const Hub& hub, fs::path folder)
      : store_(store), release_(release), hub_(hub), model_{release.name, std::move(folder), {}} {
    if (release.convert_to) {
      model_.files.push_back(
          {"", "", flattened(release.name) + ".gguf", 0, std::string(kConverted)});
    }
    for (const RemoteFile& file : release.files) {
      model_.files.push_back({"", "", file.name(), file.bytes, file.sha256});
    }
  }

  fs::path run() {
    claim_folder();
    std::vector<RemoteFile> missing = release_.files;
    std::erase_if(missing, [&](const RemoteFile& file) {
      return is_in_place(model_.folder, file) || link_copy(file);
    });
    check_space(missing);
    for (size_t i = 0; i < missing.size(); ++i) {
      download(hub_, missing[i], model_.folder / missing[i].name(),
               fmt::format("Downloading file {} of {}", i + 1, missing.size()));
    }
    if (release_.convert_to) convert();
    return model_.path();
  }

 private:
  /// Drops what an earlier version left, and refuses to take over a file of the user's.
  void claim_folder() const {
    const std::optional<StoredModel> before = read_manifest(model_.folder);
    for (const RemoteFile& file : before ? before->files : std::vector<RemoteFile>()) {
      const auto same = [&](const RemoteFile& now) {
        return now.path == file.path && now.sha256 == file.sha256;
      };
      if (std::ranges::none_of(model_.files, same)) discard(model_.folder, file);
    }
    for (const RemoteFile& file : model_.files) {
      const bool ours =
          before && std::ranges::contains(before->files, file.path, &RemoteFile::path);
      if (!ours && is_there(model_.folder / file.path)) {
        reject(
            "{} is in the way, and Lode did not put it there: move it, or give its path as MODEL",
            (model_.folder / file.path).string());
      }
    }
    write_manifest(model_);
  }

  std::vector<fs::path> possible_copies(const RemoteFile& file) const {
    std::vector<fs::path> paths;
    for (const StoredModel& other : store_.models()) {
      for (const RemoteFile& theirs : other.files) {
        if (theirs.sha256 == file.sha256) paths.push_back(other.folder / theirs.path);
      }
    }
    if (hub_.cache.empty()) return paths;
    const fs::path cached = hub_.cache / ("models--" + flattened(file.repository));
    paths.push_back(cached / "blobs" / file.sha256);
    paths.push_back(cached / "snapshots" / file.revision / file.path);
    return paths;
  }

  /// A hard link outlives the copy. Across file systems, a symbolic one has to do.
  bool link_copy(const RemoteFile& file) const {
    const fs::path to = model_.folder / file.name();
    remove(to);  // a link whose target is gone, or a file that was cut short
    for (const fs::path& copy : possible_copies(file)) {
      if (!holds_same(copy, file)) continue;
      std::error_code error;
      create_hard_link(canonical(copy), to, error);
      if (error) create_symlink(canonical(copy), to, error);
      if (error) continue;
      remove(part_path(to));
      log_info("Took {} from {}", file.name(), copy.parent_path().string());
      return true;
    }
    return false;
  }

  void check_space(const std::vector<RemoteFile>& missing) const {
    uint64_t to_fetch = 0;
    for (const RemoteFile& file : missing) {
      const uint64_t held = allocated_bytes(part_path(model_.folder / file.name()));
      to_fetch += file.bytes - std::min(held, file.bytes);
    }
    const uint64_t needed = to_fetch + (release_.convert_to ? release_.bytes() : 0);
    if (const uintmax_t free = space(model_.folder).available; needed > free) {
      fail(
          "{} needs {} more on the disk, but {} has {} free. Free some space, or set "
          "XDG_DATA_HOME to a folder on a larger disk",
          release_.name, format_bytes(needed), store_.root().string(), format_bytes(free));
    }
    if (missing.empty()) return;
    log_info("Downloading {} of {} from {}", format_bytes(to_fetch), release_.name, hub_.endpoint);
  }

  void convert() {
    convert_checkpoint({.folder = model_.folder,
                        .out = model_.path(),
                        .type = *release_.convert_to,
                        .name = release_.name});
    for (const RemoteFile& file : release_.files) discard(model_.folder, file);
    model_.files.resize(1);
    write_manifest(model_);
  }

  const Store& store_;
  const Release& release_;
  const Hub& hub_;
  StoredModel model_;
};

/// Deletes a model's files and its manifest, and its folder if that leaves it empty.
bool erase(const StoredModel& model) {
  for (const RemoteFile& file : model.files) discard(model.folder, file);
  remove(model.folder / kManifest);
  return !is_symlink(model.folder) && is_empty(model.folder) && remove(model.folder);
}

}  // namespace

bool StoredModel::is_whole() const {
  return std::ranges::all_of(files,
                             [&](const RemoteFile& file) { return is_in_place(folder, file); });
}

uint64_t StoredModel::bytes() const {
  uint64_t sum = 0;
  for (const RemoteFile& file : files) {
    sum += allocated_bytes(folder / file.path) + allocated_bytes(part_path(folder / file.path));
  }
  return sum;
}

Store::Store() : Store(user_folder("XDG_DATA_HOME", ".local/share") / "models") {}

std::vector<StoredModel> Store::models() const {
  std::vector<StoredModel> all;
  std::error_code no_store;
  for (const fs::path& folder : fs::directory_iterator(root_, no_store)) {
    if (auto model = read_manifest(folder)) all.push_back(std::move(*model));
  }
  std::ranges::sort(all, {}, &StoredModel::name);
  return all;
}

std::optional<StoredModel> Store::find(std::string_view name) const {
  for (const StoredModel& model : models()) {
    if (lower_case(model.name) == lower_case(name)) return model;
  }
  return std::nullopt;
}

std::optional<fs::path> Store::path_of(std::string_view name) const {
  const std::optional<StoredModel> model = find(name);
  if (!model || !model->is_whole()) return std::nullopt;
  return model->path();
}

fs::path Store::pull(const Release& release, const Hub& hub) const {
  const fs::path folder = root_ / lower_case(flattened(release.name));
  try {
    make_folder(folder);
  } catch (const Error& error) {
    fail("{}. Set XDG_DATA_HOME to a folder that you can write", error.what());
  }
  const FolderLock lock(folder);
  hold(lock, release.name);
  if (const auto path = path_of(release.name)) return *path;
  try {
    return Pull(*this, release, hub, folder).run();
  } catch (...) {
    if (const auto left = read_manifest(folder); left && left->bytes() == 0) erase(*left);
    throw;
  }
}

bool Store::remove(const StoredModel& model) const {
  const FolderLock lock(model.folder);
  hold(lock, model.name);
  return erase(model);
}

std::optional<fs::path> last_model() {
  if (!is_there(last_model_file())) return std::nullopt;
  return read_file(last_model_file());
}

void remember_model(const fs::path& path) noexcept try {
  make_folder(last_model_file().parent_path());
  write_file(last_model_file(), absolute(path).string());
} catch (const std::exception& error) {
  log_warning("cannot remember the model: {}", error.what());
}

}  // namespace lode
