// fuzz --target=NAME CORPUS_FOLDER [LIBFUZZER_OPTION...] puts the seeds into the folder, and
// fuzzes.
#include <algorithm>
#include <span>

#include "base/disk.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/sha256.hpp"
#include "fuzz/target.hpp"

namespace {

lode::fuzz::Target* target = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are libFuzzer's
extern "C" int LLVMFuzzerInitialize(const int* count, char*** values) {
  using lode::fuzz::kTargets;
  const std::span arguments(*values, *count);
  const auto* named = std::ranges::find_if(kTargets, [&](const auto& each) {
    return arguments.size() > 2 && arguments[1] == fmt::format("--target={}", each.name);
  });
  if (named == kTargets.end()) lode::fail("usage: fuzz --target=NAME CORPUS_FOLDER_OR_INPUT");
  static const auto owner = named->make();  // ends before the globals that it uses
  target = owner.get();

  const std::filesystem::path corpus = arguments[2];
  if (is_regular_file(corpus)) return 0;
  lode::make_folder(corpus);
  for (const std::string& seed : target->seeds())
    lode::write_file(corpus / lode::sha256(seed), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  target->accepts({data, size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
