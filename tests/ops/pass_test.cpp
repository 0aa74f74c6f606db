#include "ops/host/pass.hpp"

#include <gmock/gmock.h>

#include "base/error.hpp"

namespace lode::host {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

class TwoSpans : public testing::Test {
 protected:
  TwoSpans() {
    batch.spans.resize(2);
    batch.spans[0] = {.slot = 1, .start = 10, .count = 4, .pages = pages, .sampler = {}};
    batch.spans[1] = {
        .slot = 0, .start = 254, .count = 2, .pages = pages, .following = 9, .sampler = {}};
    batch.tokens = {1, 2, 3, 4, 5, 6};
  }

  std::vector<Token> next_tokens() const {
    std::vector<Token> tokens(pass.size());
    for (int row = 0; row < pass.size(); ++row) tokens[row] = pass.row(row).next;
    return tokens;
  }

  std::vector<int32_t> pages = {1, 0};
  Batch batch;
  Pass pass{Shape{.vocabulary = 50}, Capacity{.slots = 2, .context = 512, .pages = 2, .rows = 16}};
};

TEST_F(TwoSpans, NextTokensComeFromTheSpanUntilSomethingIsPicked) {
  pass.begin(batch);
  EXPECT_THAT(next_tokens(), ElementsAre(2, 3, 4, 0, 6, 9));
  pass.accept(pass.head_rows(HeadRows::kLast), std::vector<Token>{20, kNoToken});
  EXPECT_THAT(next_tokens(), ElementsAre(2, 3, 4, 20, 6, 9));
  EXPECT_THAT(pass.head_rows(HeadRows::kLast), ElementsAre(3, 5));
}

TEST_F(TwoSpans, DraftsContinueFromTheLastAcceptedRow) {
  pass.begin(batch);
  pass.accept(pass.head_rows(HeadRows::kAll), std::vector<Token>{2, 30, 4, 31, 6, 32});
  EXPECT_THAT(pass.head_rows(HeadRows::kLast), ElementsAre(1, 5));

  pass.propose(0, 0, {40, 1});
  pass.propose(1, 0, {kNoToken, 0});
  pass.follow();
  ASSERT_EQ(pass.size(), 2);
  EXPECT_THAT(pass.row(0), FieldsAre(0, 12, 30, 40));
  EXPECT_THAT(pass.row(1), FieldsAre(1, 256, 32, 0));
}

TEST_F(TwoSpans, WhatWouldReachOutsideMemoryIsRefused) {
  const auto expect_refused = [&](auto damage) {
    Batch damaged = batch;
    damage(damaged);
    EXPECT_THROW(pass.begin(damaged), Error);
  };
  const std::vector<int32_t> missing_page = {2};
  expect_refused([](Batch& b) { b.tokens[2] = 50; });
  expect_refused([](Batch& b) { b.tokens.pop_back(); });
  expect_refused([](Batch& b) { b.spans[0].following = -2; });
  expect_refused([](Batch& b) { b.spans[0].slot = 2; });
  expect_refused([](Batch& b) { b.spans[1].start = 511; });
  expect_refused([&](Batch& b) { b.spans[0].pages = missing_page; });
  expect_refused([](Batch& b) {
    b.spans[0].count = kMaxWindow + 1;
    b.tokens.resize(kMaxWindow + 3);
  });
}

}  // namespace
}  // namespace lode::host
