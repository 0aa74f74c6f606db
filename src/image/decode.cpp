#include "image/decode.hpp"

#include "base/error.hpp"
#include "image/codec.hpp"
#include "image/exif.hpp"

namespace lode::image {
namespace {

const Codec& codec_for(std::string_view file) {
  for (const Codec* codec : {&kPng, &kJpeg, &kWebp, &kGif}) {
    if (codec->recognises(file)) return *codec;
  }
  reject("expected a PNG, JPEG, WebP or GIF image, found {} bytes of something else: convert it",
         file.size());
}

/// A file whose header has passed.
class Source {
 public:
  explicit Source(std::string_view file) : file_(file), codec_(codec_for(file)) {
    const Header header = explained([&] { return codec_.read_header(file); });
    stored_ = header.size;
    orientation_ = read_orientation(header.exif);
    if (stored_.area() == 0 || stored_.area() > kMostPixels) {
      reject("expected an image of 1 to {} pixels, found {} x {}: resize it", kMostPixels,
             stored_.width, stored_.height);
    }
  }

  Size size() const {
    return orientation_.transpose ? Size{stored_.width, stored_.height} : stored_;
  }

  Picture picture() const {
    std::vector<Rgba> canvas(stored_.area());
    explained([&] { codec_.draw(file_, canvas); });

    Picture picture(size());
    auto pixel = canvas.begin();
    for (int y = 0; y < stored_.height; ++y) {
      for (int x = 0; x < stored_.width; ++x, ++pixel) {
        uint8_t* const out = upright(picture, y, x);
        const int opacity = pixel->back();
        for (int c = 0; c < Picture::kChannels; ++c) {
          out[c] = 255 - times(255 - (*pixel)[c], opacity);
        }
      }
    }
    return picture;
  }

 private:
  template <class Step>
  std::invoke_result_t<Step> explained(Step step) const {
    try {
      return step();
    } catch (const InputError& error) {
      reject("the {} image is damaged or cut short ({}): save it again", codec_.name, error.what());
    }
  }

  /// Where a stored pixel belongs.
  uint8_t* upright(Picture& picture, int y, int x) const {
    if (orientation_.transpose) std::swap(y, x);
    return picture.at(orientation_.flip_y ? picture.size.height - 1 - y : y,
                      orientation_.flip_x ? picture.size.width - 1 - x : x);
  }

  std::string_view file_;
  const Codec& codec_;
  Size stored_;
  Orientation orientation_;
};

}  // namespace

Size measure(std::string_view file) { return Source(file).size(); }

Picture decode(std::string_view file) { return Source(file).picture(); }

}  // namespace lode::image
