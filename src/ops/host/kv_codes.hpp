// Heads of keys and values as codes, on the host. kv_rounding.hpp has the format.
#pragma once

#include <cstdint>
#include <span>

namespace lode::host {

// A head's size is a power of two.
void mix(std::span<float> head);
void unmix(std::span<float> head);

/// Stores a mixed head in units that are `stride` apart, and returns its scale.
float encode_head(std::span<const float> head, int bits, uint16_t* units, int stride);

/// Replaces a head that is not mixed with what a cache of so many bits would give back.
void round_head(std::span<float> head, int bits);

}  // namespace lode::host
