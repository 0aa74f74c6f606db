// Which rows of the n-gram table a token uses.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/portable.hpp"

namespace lode {

/// With c_j the token j places back, each head h of the order n = 2 … N reads the row
///
///     offset_h + ((c_0 m_0 xor … xor c_{n-1} m_{n-1}) mod size_h)
///
/// The boundary token stands for what lies before the start, or before an earlier boundary.
struct NgramHash {
  struct Head {
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  std::vector<uint64_t> multipliers;  // m: N of them
  std::vector<Head> heads;            // as many for each order, the bigrams' first
  Token boundary = 0;

  /// Appends the row of each head for the last of `tokens`.
  void append_rows(std::span<const Token> tokens, std::vector<uint64_t>& rows) const;
};

}  // namespace lode
