// A short, seeded run of each target. libfuzzer.cpp is for long ones.
#include <gtest/gtest.h>

#include "fuzz/target.hpp"
#include "support/random.hpp"

namespace lode::fuzz {

void PrintTo(const NamedTarget& target, std::ostream* out) { *out << target.name; }

namespace {

constexpr int kInputs = 1000;

void mutate(std::string& input, std::string_view donor, test::Random& random) {
  const auto below = [&](size_t count) { return random.below(static_cast<int>(count)); };
  const size_t at = below(input.size() + 1);
  const size_t count = 1 + below(8);
  switch (below(4)) {
    case 0:
      input.erase(at, count);
      break;
    case 1:
      input.insert(at, donor.substr(below(donor.size()), count));
      break;
    case 2:
      input.replace(at, 1, 1, donor[below(donor.size())]);
      break;
    default:
      input.replace(at, 1, 1, static_cast<char>(random.bits()));
  }
}

using Parsers = testing::TestWithParam<NamedTarget>;

TEST_P(Parsers, TakeOrRefuseWhateverComes) {
  const auto target = GetParam().make();
  const std::vector<std::string> seeds = target->seeds();
  for (const std::string& seed : seeds) ASSERT_NO_THROW(target->feed(seed)) << seed;

  test::Random random(1, GetParam().name);
  const auto any_seed = [&] { return seeds[random.below(static_cast<int>(seeds.size()))]; };
  for (int i = 0; i < kInputs; ++i) {
    std::string input = any_seed();
    for (int changes = random.below(3); changes >= 0; --changes) mutate(input, any_seed(), random);
    ASSERT_NO_THROW(target->accepts(input)) << testing::PrintToString(input);
  }
}

INSTANTIATE_TEST_SUITE_P(, Parsers, testing::ValuesIn(kTargets), testing::PrintToStringParamName());

}  // namespace
}  // namespace lode::fuzz
