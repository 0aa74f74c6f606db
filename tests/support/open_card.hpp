#pragma once

#include "gpu/device.hpp"

namespace lode::test {

/// Keeps the card's context for the tests that follow. Making one takes longer than most of them.
inline void keep_card_open() { static const auto kCard = gpu::open_gpu(0); }

}  // namespace lode::test
