#pragma once

#include <filesystem>

#include "hub/client.hpp"
#include "hub/release.hpp"

namespace lode {

/// Where `download` keeps what has arrived of a file.
std::filesystem::path part_path(const std::filesystem::path& to);

/// Fetches a file over several connections, showing progress under `title`. It appears at `to`
/// whole and with the right hash, or not at all. After a failure or a kill, the next call goes on
/// from where this one stopped.
void download(const Hub& hub, const RemoteFile& file, const std::filesystem::path& to,
              const std::string& title);

}  // namespace lode
