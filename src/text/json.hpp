// JSON from outside: requests, tool definitions and what a model writes.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace lode {

/// Keeps the order of keys, which reaches the prompt and so decides whether a cache is hit.
using Json = nlohmann::ordered_json;

// Copying a value recurses, adding a key searches the keys before it, and a value takes far more
// memory than its text.
inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxJsonKeys = 4096;
inline constexpr size_t kMaxJsonValues = 2'000'000;

/// Throws an InputError that starts with `what` if `text` is not JSON or passes a limit.
Json parse_json(std::string_view text, std::string_view what);

/// On one line, with U+FFFD for bytes that are not UTF-8.
std::string dump_json(const Json& json);

/// Valid UTF-8 as it stands between the quotes of a JSON string.
std::string escape_json(std::string_view text);

}  // namespace lode
