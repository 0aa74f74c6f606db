// Token ids as text.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/portable.hpp"

namespace lode::cli {

/// A text file's contents, without the byte-order mark that some editors put first.
std::string read_text(const std::filesystem::path& path);

/// One or more ids, separated by white space.
std::vector<Token> read_ids(const std::filesystem::path& path);

/// One line, with spaces between the ids.
std::string format_ids(std::span<const Token> ids);

}  // namespace lode::cli
