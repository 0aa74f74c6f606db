// JPEG, through libjpeg-turbo.
#include <turbojpeg.h>

#include <algorithm>
#include <memory>

#include "base/error.hpp"
#include "image/codec.hpp"
#include "image/exif.hpp"

namespace lode::image {
namespace {

/// Cameras write files that draw these warnings. Only the words tell them from lost pixels, and
/// the library reports an error that follows a warning as a warning too.
bool is_harmless(std::string_view message) {
  constexpr std::array kWarnings{"extraneous bytes", "unknown JFIF revision",
                                 "Unknown Adobe color transform", "Invalid SOS parameters"};
  return std::ranges::any_of(kWarnings, [&](const char* words) { return message.contains(words); });
}

class Reader {
 public:
  explicit Reader(std::string_view file) : file_(file) {
    if (!handle_) throw std::bad_alloc();
    int subsampling = 0;
    check(tjDecompressHeader3(handle_.get(), unsigned_bytes(file), file.size(), &size_.width,
                              &size_.height, &subsampling, &colours_));
  }

  Size size() const { return size_; }

  void read(std::span<Rgba> canvas) {
    const bool inks = colours_ == TJCS_CMYK || colours_ == TJCS_YCCK;
    check(tjDecompress2(handle_.get(), unsigned_bytes(file_), file_.size(), canvas.front().data(),
                        size_.width, 0, size_.height, inks ? TJPF_CMYK : TJPF_RGBA,
                        TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
    if (!inks) return;
    for (Rgba& pixel : canvas) {
      const auto [c, m, y, k] = pixel;  // as Adobe stores them, with 255 for no ink
      pixel = {times(c, k), times(m, k), times(y, k), 255};
    }
  }

 private:
  void check(int status) const {
    if (status == 0) return;
    const char* const message = tjGetErrorStr2(handle_.get());
    if (!is_harmless(message)) throw InputError(message);
  }

  std::string_view file_;
  std::unique_ptr<void, int (*)(tjhandle)> handle_{tjInitDecompress(), tjDestroy};
  Size size_;
  int colours_ = 0;
};

bool recognises(std::string_view file) { return file.starts_with("\xFF\xD8\xFF"); }

Header read_header(std::string_view file) { return {Reader(file).size(), find_exif_in_jpeg(file)}; }

void draw(std::string_view file, std::span<Rgba> canvas) { Reader(file).read(canvas); }

}  // namespace

const Codec kJpeg{"JPEG", recognises, read_header, draw};

}  // namespace lode::image
