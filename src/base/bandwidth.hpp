// How fast this machine reads, in bytes a second.
#pragma once

#include <filesystem>
#include <optional>

namespace lode {

/// With `threads` threads, or one for each core if that is 0. It takes about a fifth of a second.
double measure_ram_bandwidth(int threads);

/// From the disk that holds `file`, past the system's cache. It takes up to a second. Empty if the
/// file is too small to tell, or its file system cannot be read that way.
std::optional<double> measure_disk_bandwidth(const std::filesystem::path& file);

}  // namespace lode
