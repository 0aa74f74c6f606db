// Every weight type's products, at every level of instructions that this processor has.
#include "cpu/products.hpp"

#include <gmock/gmock.h>

#include <algorithm>

#include "cpu/device.hpp"
#include "cpu/weight_store.hpp"
#include "ops/host/arithmetic.hpp"
#include "support/random.hpp"
#include "support/tolerance.hpp"

namespace lode::cpu {
namespace {

// Neither is a whole number of panels, blocks or tiles.
constexpr int kWeightRows = 2 * kPanelRows + 7;
constexpr int kInputRows = kBlockRows + 7;

/// Groups of very different sizes, one of them all zeros and one all at its extreme.
std::vector<float> make_inputs(int columns) {
  test::Random random(5);
  std::vector<float> values = random.normals(host::product(kInputRows, columns), 1e5F);
  for (float& value : values) value *= random.below(50) == 0 ? 20 : 1;
  std::fill_n(values.begin(), kGroup, 0.0F);
  std::fill_n(values.begin() + kGroup, kGroup, -3e5F);
  return values;
}

std::vector<float> rounded(std::vector<float> values) {
  for (size_t first = 0; first < values.size(); first += kGroup) {
    const std::span group = std::span(values).subspan(first, kGroup);
    float largest = 0;
    for (const float value : group) largest = std::max(largest, std::abs(value));
    const GroupRounding rounding(largest);
    for (float& value : group) value = rounding.scale * static_cast<float>(rounding.code(value));
  }
  return values;
}

std::vector<float> reference_product(const Matrix& matrix, Vector inputs) {
  std::vector<float> row(matrix.columns);
  std::vector<float> out(host::product(kInputRows, matrix.rows));
  for (int j = 0; j < matrix.rows; ++j) {
    dequantise(matrix.type, matrix.row(j), row);
    for (int i = 0; i < kInputRows; ++i) {
      out[i * matrix.rows + j] = host::dot(row, host::part(inputs, i, matrix.columns));
    }
  }
  return out;
}

class Product : public testing::TestWithParam<TypeInfo> {
 protected:
  /// One level's products.
  struct Machine {
    Machine(const Level& level, int columns)
        : store(*level.kernels, pool),
          products({.width = columns}, {.rows = kInputRows}, *level.kernels, pool) {}

    Weights adopt(const Matrix& matrix, Use use) {
      return WeightStore::find(store.adopt(matrix, use));
    }

    ThreadPool pool{2};
    WeightStore store;
    Products products;
  };

  /// In calls of `batch` rows.
  std::vector<float> multiply(Machine& machine, const Weights& weights, int batch = kInputRows) {
    std::vector<float> out(host::product(kInputRows, kWeightRows));
    for (int first = 0; first < kInputRows; first += batch) {
      const int count = std::min(batch, kInputRows - first);
      machine.products.project(
          Rows{inputs.data(), kInputRows, columns}.slice(first, count),
          {{weights, Rows{out.data(), kInputRows, kWeightRows}.slice(first, count)}});
    }
    return out;
  }

  template <class Check>
  void at_each_level(const Check& check) {
    for (const Level& level : supported_levels()) {
      SCOPED_TRACE(level.name);
      Machine machine(level, columns);
      check(machine);
    }
  }

  int columns = 3 * std::max(kGroup, GetParam().block_weights);
  test::RandomMatrix random{GetParam().type, kWeightRows, columns, 3};
  Matrix matrix = random.matrix();
  std::vector<float> inputs = make_inputs(columns);
};

INSTANTIATE_TEST_SUITE_P(, Product,
                         testing::ValuesIn(all_weight_types().begin(), all_weight_types().end()),
                         [](const auto& test) { return std::string(test.param.name); });

TEST_P(Product, MatchesTheReferenceOnRoundedInputs) {
  const auto expected =
      reference_product(matrix, GetParam().quantised() ? rounded(inputs) : inputs);
  at_each_level([&](Machine& machine) {
    const std::vector<float> dense = multiply(machine, machine.adopt(matrix, Use::kProduct));
    EXPECT_TRUE(test::products_match(dense, expected));
    EXPECT_EQ(multiply(machine, WeightStore::expert(random.stack(), 0)), dense);
  });
}

TEST_P(Product, DoesNotRoundForAPreciseUse) {
  const auto expected = reference_product(matrix, inputs);
  at_each_level([&](Machine& machine) {
    EXPECT_TRUE(
        test::products_match(multiply(machine, machine.adopt(matrix, Use::kPrecise)), expected));
  });
}

TEST_P(Product, GivesTheSameBytesInAnyBatch) {
  at_each_level([&](Machine& machine) {
    for (const Use use : {Use::kProduct, Use::kPrecise}) {
      const Weights weights = machine.adopt(matrix, use);
      const std::vector<float> whole = multiply(machine, weights);
      for (const int batch : {1, 2, 3, 5, 8}) EXPECT_EQ(multiply(machine, weights, batch), whole);
    }
  });
}

TEST_P(Product, LooksUpTheRowsOfATiedMatrix) {
  std::vector<float> expected(columns);
  std::vector<float> actual(columns);
  at_each_level([&](Machine& machine) {
    const Weights table = machine.adopt(matrix, Use::kTied);
    for (int row = 0; row < matrix.rows; ++row) {
      dequantise(matrix.type, matrix.row(row), expected);
      WeightStore::look_up(table, row, actual);
      ASSERT_EQ(actual, expected) << "row " << row;
    }
  });
}

TEST_P(Product, KeepsANanInItsRow) {
  inputs[columns + 40] = std::nanf("");
  at_each_level([&](Machine& machine) {
    const std::vector<float> out = multiply(machine, machine.adopt(matrix, Use::kProduct));
    for (size_t i = 0; i < out.size(); ++i) ASSERT_EQ(std::isnan(out[i]), i / kWeightRows == 1);
  });
}

}  // namespace
}  // namespace lode::cpu
