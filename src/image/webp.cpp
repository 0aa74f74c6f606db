// WebP, through libwebp, whose decoder for animations reads still pictures too.
#include <webp/demux.h>

#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "image/codec.hpp"

namespace lode::image {
namespace {

bool recognises(std::string_view file) {
  return file.size() >= 12 && file.starts_with("RIFF") && file.substr(8, 4) == "WEBP";
}

Header read_header(std::string_view file) {
  const WebPData data{unsigned_bytes(file), file.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data),
                                                                    WebPDemuxDelete);
  if (!chunks) reject("its chunks are incomplete");
  Header header{{static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT)),
                 static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH))}};
  if (WebPChunkIterator exif; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    header.exif = {reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size};
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return header;
}

void draw(std::string_view file, std::span<Rgba> canvas) {
  const WebPData data{unsigned_bytes(file), file.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  uint8_t* frame = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &frame, &time) == 0) {
    reject("its pixels do not decode");
  }
  std::memcpy(canvas.data(), frame, canvas.size_bytes());
}

}  // namespace

const Codec kWebp{"WebP", recognises, read_header, draw};

}  // namespace lode::image
