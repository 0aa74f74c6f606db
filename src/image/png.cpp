// PNG, through libpng. Its simplified calls would correct for gamma, which the images that the
// models learnt from were not.
#include <png.h>

#include <csetjmp>

#include "base/error.hpp"
#include "image/codec.hpp"
#include "image/exif.hpp"

namespace lode::image {
namespace {

class Reader {
 public:
  explicit Reader(std::string_view file) : unread_(file) {}
  ~Reader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  Size read_size() {
    if (info_ == nullptr) throw std::bad_alloc();
    checked([&] {
      png_set_read_fn(png_, this, supply);
      // Skips every chunk that the pixels do not need, some of which are slow to unpack.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    });
    return {static_cast<int>(png_get_image_height(png_, info_)),
            static_cast<int>(png_get_image_width(png_, info_))};
  }

  void read(std::span<Rgba> canvas) {
    const size_t width = read_size().width;
    std::vector<png_bytep> rows;
    for (size_t at = 0; at < canvas.size(); at += width) rows.push_back(canvas[at].data());
    checked([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
      png_set_add_alpha(png_, 255, PNG_FILLER_AFTER);
      png_read_image(png_, rows.data());
    });
  }

 private:
  /// libpng leaves `calls` by a long jump, so nothing in them may have a destructor.
  void checked(const auto& calls) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    if (setjmp(png_jmpbuf(png_)) != 0) throw InputError(problem_.data());
    calls();
  }

  static void supply(png_structp png, png_bytep out, size_t wanted) {
    std::string_view& unread = static_cast<Reader*>(png_get_io_ptr(png))->unread_;
    if (wanted > unread.size()) png_error(png, "it ends early");
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(out), wanted));
  }

  static void on_error(png_structp png, const char* message) {
    auto& problem = static_cast<Reader*>(png_get_error_ptr(png))->problem_;
    std::string_view(message).copy(problem.data(), problem.size() - 1);
    png_longjmp(png, 1);
  }

  static void on_warning(png_structp /*png*/, const char* /*message*/) {}

  std::string_view unread_;
  std::array<char, 128> problem_{};
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning);
  png_infop info_ = png_create_info_struct(png_);
};

bool recognises(std::string_view file) { return file.starts_with("\x89PNG\r\n\x1A\n"); }

Header read_header(std::string_view file) {
  return {Reader(file).read_size(), find_exif_in_png(file)};
}

void draw(std::string_view file, std::span<Rgba> canvas) { Reader(file).read(canvas); }

}  // namespace

const Codec kPng{"PNG", recognises, read_header, draw};

}  // namespace lode::image
