// Every weight type in the matrix kernels, against plain sums of the same rounded input.
#include "gpu/products.hpp"

#include <algorithm>
#include <numeric>

#include "gpu/kernels/rows.hpp"
#include "gpu/on_card.hpp"
#include "support/random.hpp"
#include "support/tolerance.hpp"

namespace lode::gpu {
namespace {

/// What a product with quantised weights makes of its input.
std::vector<float> rounded(std::vector<float> values) {
  for (size_t first = 0; first < values.size(); first += kGroup) {
    const std::span<float> group = std::span(values).subspan(first, kGroup);
    const GroupRounding rounding(
        std::abs(std::ranges::max(group, {}, [](float x) { return std::abs(x); })));
    for (float& value : group) value = rounding.scale * static_cast<float>(rounding.code(value));
  }
  return values;
}

std::vector<float> plain_product(const Matrix& weights, const std::vector<float>& inputs) {
  const size_t count = inputs.size() / weights.columns;
  std::vector<float> out(count * weights.rows);
  std::vector<float> row(weights.columns);
  for (int r = 0; r < weights.rows; ++r) {
    dequantise(weights.type, weights.row(r), row);
    for (size_t i = 0; i < count; ++i) {
      out[i * weights.rows + r] = static_cast<float>(
          std::inner_product(row.begin(), row.end(), &inputs[i * weights.columns], 0.0));
    }
  }
  return out;
}

class EveryType : public OnCard<TypeInfo> {
 protected:
  /// `inputs` reach the card as a table of F32 rows, so that a kernel does their rounding.
  std::vector<float> product(WeightStore& store, const Matrix& weights, Use use, Path path,
                             std::span<const float> inputs) {
    const int rows = static_cast<int>(inputs.size() / weights.columns);
    const Shape shape;
    Arena nowhere;
    const Memory memory(nowhere, shape, {});
    Queue queue;
    const Pass pass = {
        {shape, path, rows, 0}, driver->card(), store, memory, queue, 0, nullptr, {}, 0};

    std::vector<float> out(static_cast<size_t>(rows) * weights.rows);
    const Allocation room =
        driver->allocate(2 * inputs.size_bytes() + sizeof(float) * out.size() + 1024);
    Arena arena(room.get());
    const Input input = arena.take_input(rows, weights.columns);
    auto* results = arena.take<float>(out.size());
    const Matrix table = {std::as_bytes(inputs).data(), WeightType::F32, rows, weights.columns};
    queue.add(DecodeRows{{}, store.table(store.adopt(table, Use::kLookup)), input},
              {"input", {weights.columns / kGroup, rows}, kLanes});
    multiply(pass, {"product", {store.describe(weights, use)}, input, rows, results});
    driver->launch(queue.launches());
    driver->download(out.data(), results, sizeof(float) * out.size());
    return out;
  }

  void check(int rows, int columns, Use use) {
    SCOPED_TRACE(testing::Message() << rows << " by " << columns);
    const test::RandomMatrix weights(own_case().type, rows, columns, columns);
    WeightStore store(*driver);
    const Matrix adopted = store.adopt(weights.matrix(), use);
    const std::vector<float> inputs = test::Random(rows).normals(static_cast<size_t>(columns) * 70);
    const bool rounds = own_case().quantised() && use == Use::kProduct;
    const std::vector<float> expected =
        plain_product(weights.matrix(), rounds ? rounded(inputs) : inputs);
    const auto first = [&](Path path, int count) {
      return product(store, adopted, use, path, std::span(inputs).first(count * columns));
    };

    EXPECT_TRUE(test::products_match(first(Path::kPrompt, 70), expected));
    const std::vector<float> eleven = first(Path::kDecode, 11);
    EXPECT_TRUE(test::products_match(eleven, std::span(expected).first(eleven.size())));
    for (const int count : {1, 3, 4, 6}) {
      EXPECT_TRUE(
          std::ranges::equal(first(Path::kDecode, count), std::span(eleven).first(count * rows)))
          << count;
    }
  }
};

TEST_P(EveryType, MultipliesAsTheReferenceDoes) {
  const int block = std::max(own_case().block_weights, kGroup);
  check(150, block, Use::kProduct);
  check(37, 11 * block, Use::kProduct);
  check(17, 17408, Use::kProduct);  // more than shared memory holds
}

TEST_P(EveryType, KeepsThePrecisionOfItsInputWhenAskedTo) {
  check(20, 3 * std::max(own_case().block_weights, kGroup), Use::kPrecise);
}

TEST_P(EveryType, IsLookedUpExactly) {
  constexpr int kRows = 3;
  constexpr int kColumns = 512;
  const test::RandomMatrix table(own_case().type, kRows, kColumns, 1);
  WeightStore store(*driver);
  const Allocation room = driver->allocate(1 << 14);
  Arena arena(room.get());
  Row* row = arena.take<Row>(1);
  auto* out = arena.take<float>(kColumns);
  Row last = {};
  last.token = kRows - 1;
  driver->upload(row, &last, sizeof last);
  Queue queue;
  queue.add(Embed{{}, store.table(store.adopt(table.matrix(), Use::kTied)), row, out, 1},
            {"lookup", {kColumns / kLanes}, kLanes});
  driver->launch(queue.launches());

  std::vector<float> found(kColumns);
  std::vector<float> expected(kColumns);
  driver->download(found.data(), out, sizeof(float) * kColumns);
  dequantise(own_case().type, table.matrix().row(kRows - 1), expected);
  EXPECT_EQ(found, expected);
}

INSTANTIATE_TEST_SUITE_P(, EveryType, on_both_targets(all_weight_types()), kCaseName);

}  // namespace
}  // namespace lode::gpu
