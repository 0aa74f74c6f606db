// Resizing, as the models' own preprocessing does it.
#pragma once

#include "image/picture.hpp"

namespace lode::image {

/// How many squares of `cell` pixels a picture becomes, down and across. Each side is rounded to
/// the nearest. If that gives fewer than `least` or more than `most`, both are scaled to the bound.
/// Rejects a picture whose one side is over 200 times the other.
Size fit_cells(Size picture, int cell, int least, int most);

/// Bicubic, with a filter that widens as the picture shrinks, so that every pixel counts.
Picture resize(const Picture& picture, Size size);

}  // namespace lode::image
