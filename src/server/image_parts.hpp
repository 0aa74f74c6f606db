// An image as a part of a message, in any protocol's spelling.
#pragma once

#include <string>

#include "server/field.hpp"

namespace lode {

bool is_image_part(const Field& part);

/// The bytes of its file, which must be in the request unless the server `may_fetch` them. The
/// media type is ignored, since clients often get it wrong.
std::string read_image_part(const Field& part, bool may_fetch);

}  // namespace lode
