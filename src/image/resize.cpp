#include "image/resize.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/error.hpp"

namespace lode::image {
namespace {

constexpr int kMostElongation = 200;

/// The Catmull-Rom spline, which is 0 from a distance of 2.
double cubic(double distance) {
  const double d = std::abs(distance);
  if (d < 1) return 1 + d * d * (1.5 * d - 2.5);
  return d < 2 ? -0.5 * (d - 1) * (d - 2) * (d - 2) : 0;
}

/// What a run of the pixels in a line contributes to one of the result.
struct Taps {
  int first = 0;
  std::vector<float> weights;
};

std::vector<Taps> find_taps(int from, int to) {
  const double step = static_cast<double>(from) / to;
  const double stretch = std::max(step, 1.0);
  std::vector<Taps> all(to);
  for (int i = 0; auto& [first, weights] : all) {
    const double centre = (i++ + 0.5) * step - 0.5;
    first = std::max(static_cast<int>(std::ceil(centre - 2 * stretch)), 0);
    for (int x = first; x < from && x < centre + 2 * stretch; ++x) {
      weights.push_back(static_cast<float>(cubic((x - centre) / stretch)));
    }
    const float total = std::accumulate(weights.begin(), weights.end(), 0.0F);
    for (float& weight : weights) weight /= total;
  }
  return all;
}

/// Gives each row `length` pixels, and makes it a column.
Picture resample_and_transpose(const Picture& picture, int length) {
  const std::vector<Taps> taps = find_taps(picture.size.width, length);
  Picture result({length, picture.size.height});
  for (int y = 0; y < picture.size.height; ++y) {
    for (int x = 0; const auto& [first, weights] : taps) {
      std::array<float, Picture::kChannels> sums{};
      const uint8_t* value = picture.at(y, first);
      for (const float weight : weights) {
        for (float& sum : sums) sum += weight * static_cast<float>(*value++);
      }
      std::ranges::transform(sums, result.at(x++, y), [](float sum) {
        return static_cast<uint8_t>(std::clamp(sum + 0.5F, 0.0F, 255.0F));
      });
    }
  }
  return result;
}

}  // namespace

Size fit_cells(Size picture, int cell, int least, int most) {
  const auto [shorter, longer] = std::minmax(picture.height, picture.width);
  if (longer > int64_t{kMostElongation} * shorter) {
    reject("expected an image at most {} times as long as it is wide, found {} x {}: crop it",
           kMostElongation, picture.width, picture.height);
  }
  const auto each_side = [&](auto cells_for) {
    return Size{static_cast<int>(cells_for(picture.height)),
                static_cast<int>(cells_for(picture.width))};
  };
  const Size nearest = each_side([&](double side) { return std::nearbyint(side / cell); });
  const auto area = static_cast<double>(picture.area());
  const double cell_area = cell * cell;
  if (nearest.area() > static_cast<size_t>(most)) {
    const double excess = std::sqrt(area / (most * cell_area));
    return each_side([&](double side) { return std::max(std::floor(side / excess / cell), 1.0); });
  }
  if (nearest.area() < static_cast<size_t>(least)) {
    const double lack = std::sqrt(least * cell_area / area);
    return each_side([&](double side) { return std::ceil(side * lack / cell); });
  }
  return nearest;
}

Picture resize(const Picture& picture, Size size) {
  if (size == picture.size) return picture;
  return resample_and_transpose(resample_and_transpose(picture, size.width), size.height);
}

}  // namespace lode::image
