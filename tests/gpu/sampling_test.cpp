// The picks of many blocks against the host's, which scans a row from end to end.
#include <algorithm>
#include <limits>

#include "gpu/arena.hpp"
#include "gpu/kernels/sampling.hpp"
#include "gpu/on_card.hpp"
#include "gpu/queue.hpp"
#include "ops/host/sampler.hpp"
#include "support/random.hpp"

namespace lode::gpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kPadding = 3;

struct Vocabulary {
  std::string name;
  int size, trials;
};

template <class... Values>
auto one_of(test::Random& random, Values... values) {
  return std::array{values...}[random.below(sizeof...(values))];
}

/// A row with ties, holes or a fault, and padding that would win if it were looked at.
void fill_row(std::span<float> row, test::Random& random) {
  const int size = static_cast<int>(row.size()) - kPadding;
  const float spread = one_of(random, 0.5F, 3.0F, 20.0F);
  const bool ties = random.below(2) == 0;
  for (float& z : row) z = ties ? std::round(spread * random.normal()) : spread * random.normal();
  if (random.below(8) == 0)
    std::ranges::fill(row.first(one_of(random, size, size / 2)), -kInfinity);
  row[random.below(size)] = one_of(random, -kInfinity, -kInfinity, -kInfinity, -kInfinity,
                                   -kInfinity, -0.0F, kInfinity, std::nanf(""));
  std::ranges::fill(row.last(kPadding), 1e9F);
}

/// All trials share this memory, so that what one leaves behind could spoil the next.
class Picks : public OnCard<Vocabulary> {
 protected:
  template <class T>
  std::span<T> take(size_t count) {
    memory_.push_back(driver->allocate_host(sizeof(T) * count));
    return {reinterpret_cast<T*>(memory_.back().get()), count};
  }

 private:
  std::vector<Allocation> memory_;
};

TEST_P(Picks, AreTheHosts) {
  constexpr int kAdjusted = 20;
  const int emittable = own_case().size;
  const int size = emittable + kPadding;
  const auto logits = take<float>(kMaxWindow * size);
  const auto rows = take<Row>(kMaxWindow);
  const auto spans = take<SpanEntry>(kMaxWindow);
  const auto lists = take<AdjustmentList>(kMaxWindow);
  const auto adjustments = take<Adjustment>(kAdjusted);
  const auto mask_words = take<uint32_t>(TokenMask(size).words().size());
  const auto picks = take<Token>(kMaxWindow);
  const auto proposals = take<Proposal>(kMaxWindow * kMaxWindow);
  LogitRows all = {logits.data(), size, emittable, nullptr, take<float>(logits.size()).data(),
                   nullptr};
  all.slices = take<Slice>(kMaxWindow * all.slice_count()).data();

  test::Random random(emittable);
  for (int trial = 0; trial < own_case().trials; ++trial) {
    const int count = 1 + trial % kMaxWindow;
    const bool proposes = trial % 3 == 2;
    for (int i = 0; i < kAdjusted; ++i)
      adjustments[i] = {i * size / kAdjusted, 1 + random.uniform(), 20 * random.normal()};
    const auto mask = std::make_shared<TokenMask>(size);
    for (int i = one_of(random, 0, 3, size); i > 0; --i) mask->allow(random.below(size));
    std::ranges::copy(mask->words(), mask_words.begin());
    for (int r = 0; r < count; ++r) {
      fill_row(logits.subspan(r * size, size), random);
      rows[r] = {.position = trial, .span = r};
      lists[r] = {adjustments.data(), one_of(random, 0, kAdjusted),
                  random.below(3) == 0 ? mask_words.data() : nullptr};
      spans[r].sampler = {one_of(random, 0.0F, 0.05F, 0.7F, 4.0F),
                          one_of(random, 0, 1, 5, 20, 1000),
                          one_of(random, 1.0F, 0.95F, 0.43F, 0.0F),
                          one_of(random, 0.0F, 0.0F, 0.05F, 1.0F), random.bits()};
    }
    all.adjustments = proposes ? nullptr : lists.data();
    Queue queue;
    queue.add(
        Summarise{{}, all},
        {"", {ceil_div(all.slice_count(), Summarise::kWarps), count}, Summarise::kWarps * kLanes});
    queue.add(Pick{{},
                   all,
                   spans.data(),
                   rows.data(),
                   nullptr,
                   proposes ? nullptr : picks.data(),
                   proposals.data()},
              {"", {count}, Pick::kThreads, Pick::kSharedBytes + sizeof(int) * all.slice_count()});
    driver->launch(queue.launches());
    driver->synchronise();

    for (int r = 0; r < count; ++r) {
      SCOPED_TRACE(testing::Message() << "trial " << trial << ", row " << r);
      const Vector row = logits.subspan(r * size, emittable);
      if (proposes) {
        const Proposal expected = host::propose_token(row, spans[r].sampler, trial + 2);
        EXPECT_EQ(proposals[r * kMaxWindow].token, expected.token);
        EXPECT_NEAR(proposals[r * kMaxWindow].probability, expected.probability,
                    1e-4 * expected.probability);
      } else {
        const Steering steering{{adjustments.begin(), adjustments.begin() + lists[r].count},
                                lists[r].mask != nullptr ? mask : nullptr};
        EXPECT_EQ(picks[r], host::pick_token(row, steering, spans[r].sampler, trial + 1));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Picks,
                         on_both_targets(std::vector<Vocabulary>{
                             {"small", 37, 48}, {"medium", 9000, 48}, {"real", 248'077, 12}}),
                         kCaseName);

}  // namespace
}  // namespace lode::gpu
