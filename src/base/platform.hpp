#pragma once

namespace lode {

/// For names and customs that differ between systems. Their calls belong in linux/ and windows/.
#ifdef _WIN32
inline constexpr bool kOnWindows = true;
#else
inline constexpr bool kOnWindows = false;
#endif

}  // namespace lode
