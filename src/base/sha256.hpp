#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace lode {

/// In lower-case hexadecimal.
std::string sha256(std::span<const std::byte> bytes);

}  // namespace lode
