#pragma once

#include <span>

#include "ops/operands.hpp"

namespace lode::host {

/// Fills `best` with the indices of the largest scores in falling order, the lower index winning a
/// tie. The indices are distinct and in range even if some scores are NaN.
void top_k(Vector scores, std::span<int> best);

}  // namespace lode::host
