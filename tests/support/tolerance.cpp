#include "support/tolerance.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/portable.hpp"

namespace lode::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

AssertionResult comparable(std::span<const float> actual, std::span<const float> expected) {
  if (expected.empty() || actual.size() != expected.size()) {
    return AssertionFailure() << "expected " << expected.size() << " values, found "
                              << actual.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!std::isfinite(actual[i] - expected[i])) {
      return AssertionFailure() << "value " << i << " is " << actual[i] << ", not " << expected[i];
    }
  }
  return AssertionSuccess();
}

std::vector<float> largest_errors(std::span<const float> actual, std::span<const float> expected,
                                  size_t row_size) {
  std::vector<float> errors(ceil_div(actual.size(), row_size));
  for (size_t i = 0; i < actual.size(); ++i) {
    errors[i / row_size] = std::max(errors[i / row_size], std::abs(actual[i] - expected[i]));
  }
  return errors;
}

}  // namespace

AssertionResult logits_match(std::span<const float> actual, std::span<const float> expected,
                             int vocabulary, Tolerance tolerance) {
  if (AssertionResult result = comparable(actual, expected); !result) return result;
  std::vector<float> errors = largest_errors(actual, expected, vocabulary);
  const float limit = tolerance == Tolerance::kFloat32 ? 1e-3F : 0.2F;
  const auto first_bad =
      std::ranges::find_if(errors, [&](float error) { return error > limit; }) - errors.begin();

  std::ranges::sort(errors);
  const float median = errors[errors.size() / 2];
  const float ninetieth = errors[ceil_div<size_t>(errors.size() * 9, 10) - 1];
  const bool close = tolerance == Tolerance::kFloat32 ? errors.back() <= limit
                                                      : median <= 0.15F && ninetieth <= limit;
  AssertionResult result(close);
  result << "the rows' largest errors have the median " << median << ", 90th percentile "
         << ninetieth << " and maximum " << errors.back();
  if (errors.back() > limit) result << "; row " << first_bad << " is the first above " << limit;
  return result;
}

AssertionResult products_match(std::span<const float> actual, std::span<const float> expected) {
  if (AssertionResult result = comparable(actual, expected); !result) return result;
  const double squares =
      std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0);
  const double rms = std::sqrt(squares / static_cast<double>(expected.size()));
  const std::vector<float> errors = largest_errors(actual, expected, 1);
  const auto worst = static_cast<size_t>(std::ranges::max_element(errors) - errors.begin());
  return AssertionResult(errors[worst] <= 1e-4 * rms)
         << "the worst output, number " << worst << ", is " << actual[worst] << " for "
         << expected[worst] << "; the RMS is " << rms;
}

}  // namespace lode::test
