// The models that Lode keeps on this machine.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "hub/client.hpp"
#include "hub/release.hpp"

namespace lode {

/// A folder in the store, as its manifest describes it.
struct StoredModel {
  std::string name;
  std::filesystem::path folder;
  std::vector<RemoteFile> files;  // by name, size and hash; one that was converted has neither

  /// What to open.
  std::filesystem::path path() const { return folder / files.front().path; }
  bool is_whole() const;
  /// On the disk now.
  uint64_t bytes() const;
};

/// Each model has a folder, with a manifest of the files that Lode put there. It changes no others.
class Store {
 public:
  /// Under XDG_DATA_HOME.
  Store();
  explicit Store(std::filesystem::path root) : root_(std::move(root)) {}

  const std::filesystem::path& root() const { return root_; }
  /// Partial ones too, in the order of their names.
  std::vector<StoredModel> models() const;
  /// In any case of letters.
  std::optional<StoredModel> find(std::string_view name) const;
  /// What to open, if the model is whole.
  std::optional<std::filesystem::path> path_of(std::string_view name) const;

  /// Fetches what is missing of a model, and returns what to open. A file that another model or
  /// the hub's cache holds is linked instead.
  std::filesystem::path pull(const Release& release, const Hub& hub) const;
  /// Returns whether the folder went too, which it does unless it holds files of the user's.
  bool remove(const StoredModel& model) const;

 private:
  std::filesystem::path root_;
};

/// The model that was served last, which may be gone since.
std::optional<std::filesystem::path> last_model();

/// Call it once the model has loaded. It never throws.
void remember_model(const std::filesystem::path& path) noexcept;

}  // namespace lode
