#pragma once

#include <cstddef>
#include <span>

namespace lode {

/// Rounds blocks of Q8_0 to Q4_0, at about the speed of a disk for each thread. formats/encode.hpp
/// is a little more exact, and far too slow to run while a model loads.
void narrow_q8_0(std::span<const std::byte> blocks, std::byte* out);

}  // namespace lode
