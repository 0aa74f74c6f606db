// The web page's files, which the build puts into the program.
#pragma once

#include <span>
#include <string_view>

namespace lode::web {

struct File {
  std::string_view path;  ///< In a URL, such as "/" or "/web/chat.js"
  std::string_view type;  ///< For Content-Type
  std::string_view bytes;
};

std::span<const File> files();

}  // namespace lode::web
