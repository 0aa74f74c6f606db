// What the system holds of files in RAM.
#pragma once

#include <cstddef>

namespace lode {

/// Whether a byte of a MappedFile can be read without the disk. Asking reads nothing. Linux says
/// yes of every byte of a file that the user neither owns nor may write.
bool is_cached(const std::byte* mapped);

}  // namespace lode
