#include <fcntl.h>
#include <gmock/gmock.h>

#include <set>

#include "base/error.hpp"
#include "base/file.hpp"
#include "memory/ngram_hash.hpp"
#include "memory/ngram_table.hpp"
#include "memory/page_pool.hpp"
#include "memory/plan.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"
#include "support/tiny_model.hpp"

namespace lode::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr size_t kMiB = size_t{1} << 20;

/// Takes a mebibyte for each page and for each row.
class SizedDevice : public Device {
 public:
  std::string name() const override { return "the card"; }
  size_t free_bytes() const override { return 0; }
  int prompt_rows() const override { return 1024; }
  size_t working_bytes(const Shape& /*shape*/, const Capacity& capacity) const override {
    return (capacity.pages + capacity.rows) * kMiB;
  }
  size_t weight_bytes(const Matrix& weights, Use /*use*/) const override { return weights.bytes(); }
  std::unique_ptr<Backend> open(const Shape& /*shape*/, const Capacity& /*capacity*/) override {
    return nullptr;
  }
};

Plan plan(const Demand& demand, size_t free_mib) {
  const Footprint model{.shape = {}, .trained_context = 262144, .weight_bytes = 1000 * kMiB};
  return make_plan(model, demand, SizedDevice(), {free_mib * kMiB});
}

TEST(Plan, TakesTheWholeContextWhenThereIsRoom) {
  const Plan roomy = plan({}, 100000);
  EXPECT_EQ(roomy.context, 262144);
  EXPECT_EQ(roomy.capacity.rows, 1024);
  EXPECT_EQ(roomy.capacity.logit_rows, kMaxWindow);
}

TEST(Plan, GivesUpContextAndThenRows) {
  EXPECT_EQ(plan({}, 3700).context, 65536);
  EXPECT_EQ(plan({}, 3700).capacity.rows, 1024);
  EXPECT_EQ(plan({}, 1300).context, 4096);
  EXPECT_EQ(plan({}, 1300).capacity.rows, 256);
}

TEST(Plan, KeepsPassesWithinWhatACardCanLaunch) {
  EXPECT_EQ(plan({.rows = 1 << 17}, 1000000).capacity.rows, 1 << 15);
}

TEST(Plan, RefusesCodesForHeadsThatCannotBeMixed) {
  const Footprint model{.shape = {.attention = {.head_size = 96}}, .trained_context = 4096};
  EXPECT_THAT([&] { make_plan(model, {.kv = kKvInt8}, SizedDevice(), {10000 * kMiB}); },
              ThrowsMessage<InputError>(AllOf(HasSubstr("have 96"), HasSubstr("--kv fp16"))));
}

TEST(Plan, ChoosesSlotsThatCostNoContext) {
  EXPECT_EQ(plan({.slots = 0}, 100000).capacity.pages, 8 * 1025);
  EXPECT_EQ(plan({.slots = 0}, 3700).context, 65536);
  EXPECT_EQ(plan({.slots = 0}, 3700).capacity.slots, 8);
  EXPECT_EQ(plan({.slots = 0}, 3700).capacity.pages, 2700 * 3 / 4 - 1024);
  EXPECT_EQ(plan({.slots = 0}, 1300).capacity.slots, 1);
}

TEST(Plan, RefusesWithTheNumbers) {
  EXPECT_THAT([] { plan({}, 900); },
              ThrowsMessage<InputError>(AllOf(HasSubstr("1000.0 MiB of weights"),
                                              HasSubstr("the card has 900.0 MiB free"),
                                              HasSubstr("smaller quantisation"))));
  EXPECT_THAT([] { plan({.context = 262144}, 1500); },
              ThrowsMessage<InputError>(HasSubstr("--max-context")));
  EXPECT_THAT([] { plan({.context = 262145}, 100000); },
              ThrowsMessage<InputError>(HasSubstr("at most 262144")));
}

TEST(Plan, WhatItAllowsFitsAndHoldsTheWorstCase) {
  Random random(1);
  int allowed = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const Demand demand{.context = random.below(2) * random.below(100000),
                        .slots = 1 + random.below(40),
                        .rows = random.below(2) * random.below(3000),
                        .all_logits = random.below(2) == 0};
    const size_t free_mib = random.below(10000);
    try {
      const Plan chosen = plan(demand, free_mib);
      const Capacity& capacity = chosen.capacity;
      const int context = chosen.context;
      ++allowed;
      EXPECT_LE(chosen.weight_bytes + chosen.working_bytes, free_mib * kMiB);
      EXPECT_TRUE(demand.context == 0 || context == demand.context);
      EXPECT_GE(capacity.pages, demand.slots * ceil_div(context + kMaxWindow, kPageSize));
      EXPECT_GE(capacity.rows, std::max(kPromptAlignment, demand.slots * kMaxWindow));
      EXPECT_GE(capacity.logit_rows, demand.all_logits ? capacity.rows : demand.slots * kMaxWindow);
    } catch (const InputError&) {
      continue;
    }
  }
  EXPECT_GT(allowed, 500);
}

TEST(PagePool, GivesTheLowestPageAndNoneTwice) {
  Random random(2);
  PagePool pool(40);
  std::vector<PageTable> tables(4);
  for (int step = 0; step < 500; ++step) {
    PageTable& table = tables[random.below(4)];
    if (random.below(4) == 0) pool.release(table);
    const int positions = random.below(10 * kPageSize);
    const size_t before = table.size();
    pool.cover(table, positions);
    ASSERT_GE(std::ssize(table) * kPageSize, positions);

    std::multiset<int32_t> held;
    for (const PageTable& each : tables) held.insert(each.begin(), each.end());
    ASSERT_EQ(std::ssize(held) + pool.free_pages(), 40);
    ASSERT_EQ(std::set(held.begin(), held.end()).size(), held.size());
    ASSERT_EQ(pool.end(), held.empty() ? 0 : *held.rbegin() + 1);
    const int page = random.below(40);
    ASSERT_EQ(pool.free_below(page), page - std::distance(held.begin(), held.lower_bound(page)));
    if (table.size() > before) {
      ASSERT_EQ(pool.free_below(table.back()), 0);
    }
  }
  EXPECT_THROW(pool.cover(tables[0], 41 * kPageSize), Error);
}

TEST(NgramHash, ABoundaryHidesWhatPrecedesIt) {
  const NgramHash hash{{1, 16, 256}, {{0, 1000}, {1000, 7}, {2000, 5000}, {7000, 9}}, 9};
  const auto rows = [&](const std::vector<Token>& tokens) {
    std::vector<uint64_t> found;
    hash.append_rows(tokens, found);
    return found;
  };
  EXPECT_THAT(rows({1, 2, 3}), ElementsAre(0x23, 1000 + 0x23 % 7, 2000 + 0x123, 7000 + 0x123 % 9));
  EXPECT_EQ(rows({3})[2], 2000 + 0x993);
  EXPECT_EQ(rows({1, 9, 3})[2], 2000 + 0x993);
  EXPECT_EQ(rows({9, 2, 3})[2], 2000 + 0x923);
  EXPECT_EQ(rows({1, 2, 9})[2], 2000 + 0x129);
}

class Table : public testing::Test {
 protected:
  static constexpr int kRows = 5000;
  static constexpr size_t kRowBytes = 90;

  TempFolder folder;
  Random random{3};
  std::vector<std::byte> bytes = random.bytes(kRows * kRowBytes);
  Gguf file{TinyFile{{}, {{"table", {WeightType::IQ4_NL, {160, kRows}, bytes}}}}.write(folder /
                                                                                       "t.gguf")};
  NgramTable table{file.tensor("table"), 3};
};

TEST_F(Table, GathersTheRowsNamed) {
  for (const size_t count : {1, 16, 257, 3000}) {
    std::vector<uint64_t> rows(count, kRows - 1);
    for (size_t i = 1; i < count; ++i) rows[i] = random.below(kRows);
    const Matrix gathered = table.gather(rows);
    ASSERT_EQ(gathered.bytes(), count * kRowBytes);
    for (int i = 0; i < gathered.rows; ++i) {
      ASSERT_TRUE(std::equal(gathered.row(i), gathered.row(i + 1), &bytes[rows[i] * kRowBytes]));
    }
  }
}

TEST_F(Table, GathersTheSameWhateverWasReadAhead) {
  std::vector<uint64_t> all(4000);
  for (uint64_t& row : all) row = random.below(kRows);
  const auto some_from = [&](int first) {
    return std::span(all).subspan(first, 1 + random.below(std::min(4000 - first, 700)));
  };
  for (int trial = 0, next = 0; trial < 200; ++trial) {
    if (random.below(4) == 0) table.read_ahead({all.begin() + next, all.end()});
    const bool goes_on = random.below(4) != 0;
    const auto rows = some_from(goes_on ? next : random.below(4000));
    if (goes_on) next = (next + static_cast<int>(rows.size())) % 4000;
    const Matrix gathered = table.gather(rows);
    for (int i = 0; i < gathered.rows; ++i) {
      ASSERT_TRUE(std::equal(gathered.row(i), gathered.row(i + 1), &bytes[rows[i] * kRowBytes]));
    }
  }
}

TEST_F(Table, ReadsAheadOnlyTheRowsNamed) {
  const std::span<const std::byte> rows = file.tensor("table").data();
  const auto is_read = [&](uint64_t row) { return is_cached(&rows[row * kRowBytes]); };
  file.release(file.files().front()->bytes());
  const Descriptor descriptor(open(file.path().c_str(), O_RDONLY | O_CLOEXEC));
  posix_fadvise(descriptor.number(), 0, 0, POSIX_FADV_DONTNEED);
  if (std::ranges::any_of(std::array{1000, 2500, 4000}, is_read)) {
    GTEST_SKIP() << "this file system keeps its files in RAM";
  }

  table.read_ahead({1000, 4000});
  while (!is_read(1000) || !is_read(4000)) std::this_thread::yield();
  EXPECT_FALSE(is_read(2500));
}

TEST_F(Table, AFileThatShrankIsAnError) {
  std::filesystem::resize_file(file.path(), 4096);
  const std::vector<uint64_t> rows(1000, kRows - 1);
  table.read_ahead(rows);
  EXPECT_THAT([&] { table.gather(rows); }, ThrowsMessage<Error>(HasSubstr("t.gguf")));
}

}  // namespace
}  // namespace lode::test
