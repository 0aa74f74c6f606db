// What the operating system tells of the machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace lode {

/// The standard output of a fixed shell command. Empty if it fails.
std::string command_output(const char* command);

/// The RAM that a process may lock. Empty if there is no limit.
std::optional<uint64_t> locked_memory_limit();

/// Whether the system calls the disk that holds `path` a spinning one. Virtual disks, which all
/// claim to be, do not count.
bool is_on_hard_disk(const std::filesystem::path& path);

/// Whether an NVIDIA graphics card is plugged in, with a driver or without.
bool has_nvidia_card();

}  // namespace lode
