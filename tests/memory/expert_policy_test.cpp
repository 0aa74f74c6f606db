// Which experts are kept, and which misses are fetched.
#include <gmock/gmock.h>

#include <list>

#include "base/file.hpp"
#include "memory/miss_sharing.hpp"
#include "memory/routing_trace.hpp"
#include "memory/slot_cache.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"

namespace lode::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class LeastRecentlyUsed {
 public:
  LeastRecentlyUsed(int experts, size_t slots) : slots_(slots), places_(experts, order_.end()) {}

  /// Returns the misses.
  int use(std::span<const ExpertId> experts) {
    int misses = 0;
    for (const ExpertId expert : experts) {
      if (places_[expert] == order_.end()) {
        ++misses;
      } else {
        order_.erase(places_[expert]);
      }
      places_[expert] = order_.insert(order_.begin(), expert);
    }
    for (; order_.size() > slots_; order_.pop_back()) places_[order_.back()] = order_.end();
    return misses;
  }

 private:
  size_t slots_;
  std::list<ExpertId> order_;
  std::vector<std::list<ExpertId>::iterator> places_;
};

TEST(ExpertPolicy, MissesNoMoreThanLruWhileTheSubjectChanges) {
  constexpr int kLayers = 4;
  constexpr int kExperts = 512;
  constexpr int kUsed = 10;
  constexpr int kSubjectTokens = 512;
  for (const int rows : {1, 4}) {
    for (const size_t percent : {10, 22, 50}) {
      const size_t slots = kLayers * kExperts * percent / 100;
      ExpertRanking ranking(kLayers, kExperts);
      SlotCache cache(std::vector<size_t>(kLayers, 1), kExperts, slots,
                      [&](ExpertId expert) { return ranking.worth(expert); });
      LeastRecentlyUsed rival(kLayers * kExperts, slots);
      std::vector<RoutingTrace> traces;
      traces.reserve(kLayers);
      for (int layer = 0; layer < kLayers; ++layer) traces.emplace_back(kExperts, kUsed, layer);

      ptrdiff_t misses = 0;
      ptrdiff_t rival_misses = 0;
      for (int token = 0; token < 4 * kSubjectTokens; token += rows) {
        for (int layer = 0; layer < kLayers; ++layer) {
          if (token % kSubjectTokens == 0) traces[layer].change_subject();
          const auto experts = ranking.count(layer, traces[layer].next(rows), kUsed);
          misses += std::ranges::count_if(cache.place(experts, SlotCache::Admit::kAll),
                                          &SlotCache::Spot::is_new);
          rival_misses += rival.use(experts);
        }
      }
      // With half cached, nearly all misses are of a new subject's experts, which no policy saves.
      const ptrdiff_t leeway = percent == 50 ? rival_misses / 100 : 0;
      EXPECT_LT(misses, rival_misses + leeway) << rows << " rows, " << percent << "% cached";
    }
  }
}

TEST(ExpertRanking, HalvesACountInEachHalfLife) {
  ExpertRanking ranking(2, 4);
  EXPECT_THAT(ranking.count(1, std::array{3, 0}, 2), ElementsAre(7, 4));
  ranking.count(1, std::array{3, 1}, 2);
  for (int i = 0; i < ExpertRanking::kHalfLife; ++i) ranking.count(0, std::array{0, 1}, 2);
  EXPECT_NEAR(ranking.uses(7), 1, 1e-5);
  EXPECT_NEAR(ranking.uses(4), 0.5, 1e-5);
  EXPECT_NEAR(ranking.uses(6), 0, 1e-5);
}

TEST(ExpertRanking, SurvivesInAFileAndRefusesAnyOther) {
  const TempFolder folder;
  const std::filesystem::path path = folder / "ranking";
  ExpertRanking saved(2, 4);
  saved.count(0, std::array{2, 1, 2, 3}, 2);
  saved.save(path);
  ExpertRanking loaded(2, 4);
  loaded.load(path);
  EXPECT_THAT(refusal<Error>([&] { ExpertRanking(2, 5).load(path); }), HasSubstr("ranking"));
  EXPECT_THAT(refusal<Error>([&] { ExpertRanking(1, 4).load(path); }), HasSubstr("ranking"));

  const std::string whole = read_file(path);
  for (size_t at = 0; at < whole.size(); at += 7) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      write_file(path, damaged);
      EXPECT_THAT(refusal<Error>([&] { loaded.load(path); }), HasSubstr("damaged"));
    }
  }
  for (ExpertId expert = 0; expert < 8; ++expert) {
    EXPECT_DOUBLE_EQ(loaded.uses(expert), saved.uses(expert));
  }
}

TEST(Tournament, FindsTheLeastFromAnyIndexOn) {
  Random random(4);
  for (int size = 1; size < 40; ++size) {
    Tournament tournament(size);
    std::vector<double> values(size, Tournament::kInfinity);
    for (int step = 0; step < 100; ++step) {
      const int index = random.below(size);
      tournament.set(index, values[index] = random.normal());
      const int first = random.below(size);
      const Tournament::Entry least = tournament.least(first);
      ASSERT_EQ(least.value, std::ranges::min(std::span(values).subspan(first)));
      ASSERT_TRUE(std::isinf(least.value) || values[least.index] == least.value);
    }
  }
}

/// A MissSharing that has seen how many experts a second each side takes.
MissSharing after_seeing(double link_rate, double cpu_rate) {
  constexpr size_t kBytes = 1'000'000;
  MissSharing sharing({kBytes}, std::nullopt);
  for (int i = 0; i < 100; ++i) {
    sharing.observe_link(kBytes, 1 / link_rate);
    sharing.observe_cpu(0, std::vector<Miss>(1), 1 / cpu_rate);
  }
  return sharing;
}

TEST(MissSharing, DividesByTheMeasuredRates) {
  const std::vector<Miss> misses(12);
  EXPECT_NEAR(after_seeing(3e4, 3e4).fetches(0, misses), 6, 1);
  EXPECT_NEAR(after_seeing(1e4, 5e4).fetches(0, misses), 2, 1);
  EXPECT_NEAR(after_seeing(5e4, 1e4).fetches(0, misses), 10, 1);
}

TEST(MissSharing, FetchesOverASlowLinkWhatKeepsBeingChosen) {
  MissSharing sharing = after_seeing(1e4, 5e4);
  EXPECT_EQ(sharing.fetches(0, std::array{Miss{.uses = 1}}), 0);
  EXPECT_EQ(sharing.fetches(0, std::array{Miss{.uses = 12}}), 1);
}

TEST(MissSharing, TriesAgainASideThatWasSlow) {
  MissSharing sharing = after_seeing(1e3, 5e4);
  int fetches = 0;
  for (int i = 0; i < 10'000; ++i) fetches += sharing.fetches(0, std::vector<Miss>(2));
  EXPECT_GT(fetches, 0);
}

}  // namespace
}  // namespace lode::test
