#include "server/image_parts.hpp"

#include <array>

#include "base/http_client.hpp"
#include "base/stopwatch.hpp"
#include "server/errors.hpp"
#include "server/http.hpp"

namespace lode {
namespace {

/// `text` is a part of the field's. It may be broken into lines.
std::string from_base64(const Field& field, std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  constexpr std::string_view kSpace = " \t\r\n";
  std::array<int, 256> values{};
  values.fill(-1);
  for (int value = 0; const uint8_t digit : kDigits) values[digit] = value++;

  std::string bytes;
  uint32_t bits = 0;
  int held = 0;
  for (const char letter : text.substr(0, text.find_last_not_of("= \t\r\n") + 1)) {
    const int value = values[static_cast<uint8_t>(letter)];
    if (value < 0 && kSpace.contains(letter)) continue;
    if (value < 0) field.mismatch("an image in base64");
    bits = bits << 6 | value;
    held += 6;
    if (held < 8) continue;
    held -= 8;
    bytes += static_cast<char>(bits >> held);
  }
  if (held == 6) field.mismatch("an image in base64");  // a last digit that completes no byte
  return bytes;
}

/// It may be as large as it could be in the request.
std::string download(const Field& url) try {
  constexpr int kPatience = 10;
  constexpr int kMostSeconds = 60;
  const Stopwatch watch;
  std::string bytes;
  const auto keep = [&](const HttpAnswer& /*head*/, std::string_view piece) {
    bytes += piece;
    if (bytes.size() > kMaxBodyBytes) reject("it has over {} MiB", kMaxBodyBytes >> 20);
    if (watch.seconds() > kMostSeconds) reject("it takes over {} s", kMostSeconds);
  };
  const HttpAnswer answer = fetch({.url = url.text(), .patience = kPatience}, keep);
  if (!answer.ok()) reject("its server answered {}", answer.status);
  return bytes;
} catch (const Error& error) {
  throw HttpError(400,
                  fmt::format("{}: cannot fetch the image ({}); send its bytes in a data: URL",
                              url.path(), error.what()),
                  "invalid_image_url", url.path());
}

std::string from_url(const Field& field, bool may_fetch) {
  constexpr std::string_view kEncoding = ";base64,";
  const std::string_view url = field.text();
  if (url.starts_with("http://") || url.starts_with("https://")) {
    if (may_fetch) return download(field);
    field.unsupported("an image's URL without --fetch-images", "send its bytes in a data: URL");
  }
  const std::string_view head = url.substr(0, url.find(',') + 1);
  if (!head.starts_with("data:") || !head.ends_with(kEncoding)) {
    field.mismatch("data:image/TYPE;base64,BYTES");
  }
  return from_base64(field, url.substr(head.size()));
}

}  // namespace

bool is_image_part(const Field& part) {
  if (!part.is_object()) return false;
  const Field type = part["type"];
  return type.is("image") || type.is("image_url") || type.is("input_image");
}

std::string read_image_part(const Field& part, bool may_fetch) {
  const Field source = part["source"];  // Anthropic's
  if (const Field file = (source ? source : part)["file_id"]) {
    file.unsupported("stored files", "send the image's bytes");
  }
  if (source["type"].is("base64")) return from_base64(source["data"], source["data"].text());
  const Field link = source ? source : part["image_url"];
  return from_url(link.is_object() ? link["url"] : link, may_fetch);
}

}  // namespace lode
