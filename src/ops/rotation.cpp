#include "ops/rotation.hpp"

namespace lode {

void rotate(std::span<float> rows, std::span<const float> signs) {
  if (signs.empty()) return;
  for (size_t start = 0; start < rows.size(); start += kRotationRun) {
    float* run = &rows[start];
    const float* own_signs = &signs[start % signs.size()];
    for (int i = 0; i < kRotationRun; ++i) run[i] *= own_signs[i];
#pragma GCC unroll 7
    for (int distance = 1; distance < kRotationRun; distance *= 2) {
      for (int first = 0; first < kRotationRun; first += 2 * distance) {
        for (int i = first; i < first + distance; ++i) {
          const float sum = run[i] + run[i + distance];
          run[i + distance] = run[i] - run[i + distance];
          run[i] = sum;
        }
      }
    }
    for (int i = 0; i < kRotationRun; ++i) run[i] *= kRotationUnit;
  }
}

}  // namespace lode
