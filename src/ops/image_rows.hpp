// The rows of a sequence that an image fills, and what they do to rotary positions.
#pragma once

#include <array>
#include <span>

namespace lode {

/// `height` × `width` consecutive positions, which take the image row by row.
struct ImageRows {
  int start = 0;
  int height = 0;
  int width = 0;
  /// D values for each position, in place of its token's embedding. It is in host memory, and may
  /// be empty unless the pass has one of the positions.
  std::span<const float> vectors;

  int end() const { return start + height * width; }
};

/// What rope turns by: a time, a row and a column.
using Place = std::array<int, 3>;

/// Text counts up on all three axes, so without images position t is at (t, t, t). An image that
/// comes at p has its row i and column j at (p, p + i, p + j), and text resumes at p + its longer
/// side. `images` are those of the sequence, in order.
Place place_of(int position, std::span<const ImageRows> images);

/// The `size` values of an image that stand at a position. Empty for text.
std::span<const float> vector_at(int position, std::span<const ImageRows> images, int size);

}  // namespace lode
