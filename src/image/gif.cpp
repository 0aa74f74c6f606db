// GIF, through giflib. Its one call for a whole file would decode every frame of an animation.
#include <gif_lib.h>

#include <algorithm>
#include <memory>

#include "base/error.hpp"
#include "image/codec.hpp"

namespace lode::image {
namespace {

/// The rows of a frame, in the order in which they are stored.
std::vector<int> stored_rows(const GifImageDesc& frame) {
  std::vector<int> rows;
  const auto add = [&](int first, int step) {
    for (int y = first; y < frame.Height; y += step) rows.push_back(y);
  };
  add(0, frame.Interlace ? 8 : 1);
  for (int step = 8; frame.Interlace && step > 1; step /= 2) add(step / 2, step);
  return rows;
}

class Reader {
 public:
  /// Reads up to the first frame's pixels.
  explicit Reader(std::string_view file) : unread_(file) {
    int error = 0;
    gif_.reset(DGifOpen(this, supply, &error));
    if (!gif_) refuse(error);
    for (GifRecordType record{}; record != IMAGE_DESC_RECORD_TYPE;) {
      check(DGifGetRecordType(gif_.get(), &record));
      if (record == TERMINATE_RECORD_TYPE) reject("it has no frame");
      if (record == EXTENSION_RECORD_TYPE) read_extension();
    }
    check(DGifGetImageDesc(gif_.get()));
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  /// Some files declare a screen that their frame overflows.
  Size size() const {
    const GifImageDesc& frame = gif_->Image;
    return {std::max(gif_->SHeight, frame.Top + frame.Height),
            std::max(gif_->SWidth, frame.Left + frame.Width)};
  }

  void read(std::span<Rgba> canvas) {
    const GifImageDesc& frame = gif_->Image;
    const std::array<Rgba, 256> colours = palette();
    std::vector<GifPixelType> line(frame.Width);
    for (const int y : stored_rows(frame)) {
      check(DGifGetLine(gif_.get(), line.data(), frame.Width));
      const auto row = canvas.subspan(static_cast<size_t>(frame.Top + y) * size().width);
      std::ranges::transform(line, row.begin() + frame.Left, [&](int i) { return colours[i]; });
    }
  }

 private:
  struct Close {
    void operator()(GifFileType* gif) const { DGifCloseFile(gif, nullptr); }
  };

  static int supply(GifFileType* gif, GifByteType* out, int wanted) {
    std::string_view& unread = static_cast<Reader*>(gif->UserData)->unread_;
    const size_t count = unread.copy(reinterpret_cast<char*>(out), wanted);
    unread.remove_prefix(count);
    return static_cast<int>(count);
  }

  [[noreturn]] static void refuse(int error) {
    const char* const message = GifErrorString(error);
    throw InputError(message != nullptr ? message : "it does not decode");
  }

  void check(int status) const {
    if (status != GIF_OK) refuse(gif_->Error);
  }

  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;  // its length, and then its bytes
    check(DGifGetExtension(gif_.get(), &code, &block));
    if (GraphicsControlBlock control; code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
                                      DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
  }

  std::array<Rgba, 256> palette() const {
    const ColorMapObject* const own = gif_->Image.ColorMap;
    const ColorMapObject* const map = own != nullptr ? own : gif_->SColorMap;
    if (map == nullptr) reject("it has no palette");
    std::array<Rgba, 256> colours{};
    for (int i = 0; const auto [red, green, blue] : std::span(map->Colors, map->ColorCount)) {
      if (i != transparent_) colours[i] = {red, green, blue, 255};
      ++i;
    }
    return colours;
  }

  std::string_view unread_;
  std::unique_ptr<GifFileType, Close> gif_;
  int transparent_ = NO_TRANSPARENT_COLOR;
};

bool recognises(std::string_view file) { return file.starts_with("GIF8"); }

Header read_header(std::string_view file) { return {Reader(file).size()}; }

void draw(std::string_view file, std::span<Rgba> canvas) { Reader(file).read(canvas); }

}  // namespace

const Codec kGif{"GIF", recognises, read_header, draw};

}  // namespace lode::image
