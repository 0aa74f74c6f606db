// Where tests read and write files.
#pragma once

#include <filesystem>

namespace lode::test {

/// A new, empty folder that is removed with its contents.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// tests/data in the source tree.
std::filesystem::path data_folder();

}  // namespace lode::test
