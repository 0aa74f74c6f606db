#include "cli/doctor/advice.hpp"

#include <gtest/gtest.h>

#include <functional>

namespace lode::cli {
namespace {

Facts healthy() {
  Facts facts;
  facts.cards = read_cards("24564, 610, 4, 16, 16, 580.95.05, NVIDIA GeForce RTX 4090\n");
  facts.card_is_plugged_in = true;
  facts.cores = 8;
  facts.ram_bandwidth = 60e9;
  facts.disk_bandwidth = 3e9;
  return facts;
}

void lose_card(Facts& facts) {
  facts.card_problem = "no driver";
  facts.cards.clear();
  facts.card_is_plugged_in = false;
}

struct Case {
  std::function<void(Facts&)> change;
  std::string advice;  // a part of the only one; empty for none
};

TEST(Advice, EachFaultGetsItsOwnAndNothingElseGetsAny) {
  const std::vector<Case> cases = {
      {[](Facts&) {}, ""},
      {lose_card, ""},
      {[](Facts& f) { lose_card(f), f.card_is_plugged_in = true; }, "Install the driver"},
      {[](Facts& f) { f.card_problem = "it has no kernels"; }, "because it has no kernels"},
      {[](Facts& f) { f.cards[0].lanes = 4; }, "4 of its 16 PCIe lanes"},
      {[](Facts& f) { f.cards[0].lanes = f.cards[0].most_lanes = 8; }, ""},
      {[](Facts& f) { f.cards = read_cards("[N/A], [N/A], [N/A], [N/A], 16, 580, GB10\n"); }, ""},
      {[](Facts& f) {
         f.cards[0].used_mib = 6144;
         f.card_users = read_card_users("12, /opt/a, b/ollama\n");
       },
       "6.0 GiB of the NVIDIA GeForce RTX 4090's memory: ollama (pid 12)"},
      {[](Facts& f) { f.ram_bandwidth = 19e9; }, "XMP"},
      {[](Facts& f) { f.ram_bandwidth = 19e9, f.cores = 2; }, ""},
      {[](Facts& f) { f.is_hard_disk = true, f.disk_bandwidth.reset(); }, "a hard disk"},
      {[](Facts& f) { f.is_hard_disk = true; }, ""},  // as virtual disks claim
      {[](Facts& f) { f.disk_bandwidth = 100e6; }, "a slow disk"},
      {[](Facts& f) { f.has_vector_units = false; }, ""},
      {[](Facts& f) { lose_card(f), f.has_vector_units = false; }, "AVX2"},
  };
  for (const Case& one : cases) {
    SCOPED_TRACE(&one - cases.data());
    Facts facts = healthy();
    one.change(facts);
    const std::vector<std::string> advice = advise(facts);
    ASSERT_EQ(advice.size(), one.advice.empty() ? 0U : 1U);
    EXPECT_TRUE(advice.empty() || advice[0].contains(one.advice)) << advice[0];
  }
}

}  // namespace
}  // namespace lode::cli
