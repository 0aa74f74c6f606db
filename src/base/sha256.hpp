#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace lode {

/// In lower-case hexadecimal.
std::string sha256(std::span<const std::byte> bytes);
std::string sha256(std::string_view text);

}  // namespace lode
