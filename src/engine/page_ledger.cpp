#include "engine/page_ledger.hpp"

#include <algorithm>
#include <utility>

namespace lode {

bool PageLedger::admits(Claim claim) const {
  std::vector<Claim> claims = claims_;
  claims.push_back(claim);
  return is_safe(std::move(claims));
}

bool PageLedger::grant(int slot, int pages) {
  pages = std::min(pages, claims_[slot].most);
  if (pages <= claims_[slot].granted) return true;
  const int before = std::exchange(claims_[slot].granted, pages);
  if (is_safe(claims_)) return true;
  claims_[slot].granted = before;
  return false;
}

bool PageLedger::is_safe(std::vector<Claim> claims) const {
  const auto need = [](const Claim& claim) { return claim.most - claim.granted; };
  std::ranges::sort(claims, {}, need);
  int free = pages_;
  for (const Claim& claim : claims) free -= claim.granted;
  for (const Claim& claim : claims) {
    if (need(claim) > free) return false;
    free += claim.granted;
  }
  return true;
}

}  // namespace lode
