// For tests in Python. Prints an image file as Lode sees it, as a PPM file.
//
//     decode_image FILE        at its own size
//     decode_image FILE MOST   resized to between 64 and MOST cells of 32 pixels
#include "base/error.hpp"
#include "base/file.hpp"
#include "image/decode.hpp"
#include "image/resize.hpp"

int main(int count, char** arguments) try {
  namespace image = lode::image;
  constexpr int kCell = 32;
  if (count < 2) lode::reject("expected FILE [MOST]");
  const std::string file = lode::read_file(arguments[1]);
  image::Picture picture = image::decode(file);
  if (count > 2) {
    const image::Size grid =
        image::fit_cells(image::measure(file), kCell, 64, std::stoi(arguments[2]));
    picture = image::resize(picture, {grid.height * kCell, grid.width * kCell});
  }
  fmt::print("P6 {} {} 255\n", picture.size.width, picture.size.height);
  std::fwrite(picture.values.data(), 1, picture.values.size(), stdout);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
