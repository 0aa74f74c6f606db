// The rotation of a product's input, for weights that are stored in a rotated basis.
//
// rotate(x; signs) multiplies x by the signs, and then takes the Walsh-Hadamard transform of each
// run of kRotationRun values. Every device does that in the same steps, and so gets the same bits:
// for the distances 1, 2, 4 … in turn, values a and b that far apart become a + b and a - b, and at
// the end each is multiplied by kRotationUnit.
#pragma once

#include <span>

namespace lode {

inline constexpr int kRotationRun = 128;
inline constexpr float kRotationUnit = 0.0883883476F;  // 1 / sqrt(kRotationRun)

/// In place, for rows as long as `signs`. Without signs it does nothing.
void rotate(std::span<float> rows, std::span<const float> signs);

}  // namespace lode
