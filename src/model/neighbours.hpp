// Finds the files that go with a model.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace lode {

/// The files named PREFIX*.gguf in some folders, the smallest first.
std::vector<std::filesystem::path> files_named(
    std::string_view prefix, std::initializer_list<std::filesystem::path> folders);

}  // namespace lode
