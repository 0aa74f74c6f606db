#include "support/folders.hpp"

#include <cstdlib>

#include "base/error.hpp"

namespace lode::test {

TempFolder::TempFolder() {
  std::string name = std::filesystem::temp_directory_path() / "lode-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail("cannot create {}", name);
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

std::filesystem::path data_folder() {
  // A tree that was built on one machine and copied to another is run from its root.
  const std::filesystem::path built = LODE_TEST_DATA_FOLDER;
  return exists(built) ? built : "tests/data";
}

}  // namespace lode::test
