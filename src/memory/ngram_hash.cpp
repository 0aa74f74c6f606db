#include "memory/ngram_hash.hpp"

namespace lode {

void NgramHash::append_rows(std::span<const Token> tokens, std::vector<uint64_t>& rows) const {
  const size_t heads_per_order = heads.size() / (multipliers.size() - 1);
  uint64_t mix = static_cast<uint64_t>(tokens.back()) * multipliers[0];
  bool hidden = false;
  for (size_t back = 1; back < multipliers.size(); ++back) {
    hidden = hidden || back >= tokens.size() || tokens[tokens.size() - 1 - back] == boundary;
    const Token token = hidden ? boundary : tokens[tokens.size() - 1 - back];
    mix ^= static_cast<uint64_t>(token) * multipliers[back];
    for (const Head& head :
         std::span(heads).subspan((back - 1) * heads_per_order, heads_per_order)) {
      rows.push_back(head.offset + mix % head.size);
    }
  }
}

}  // namespace lode
