#include "model/image.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace lode {
namespace {

/// The ids that spell a digest once, and its hexadecimal digits in each: 252 bits in all.
constexpr size_t kSpellingIds = 9;
constexpr size_t kDigits = 7;

void append_ids(const Image& image, std::vector<Token>& ids) {
  for (size_t i = 0; i < image.grid.area(); ++i) {
    const std::string digits = image.digest.substr(i % kSpellingIds * kDigits, kDigits);
    ids.push_back(-2 - std::stoi(digits, nullptr, 16));
  }
}

}  // namespace

bool tells_images_apart(std::span<const Token> ids) {
  const auto last = ids.last(std::min(ids.size(), kSpellingIds));
  return ids.empty() || !is_image_id(ids.back()) ||
         (last.size() == kSpellingIds && std::ranges::all_of(last, is_image_id));
}

std::vector<PlacedImage> place_images(std::vector<Token>& tokens, Token placeholder,
                                      std::span<const std::shared_ptr<Image>> images) {
  if (const auto places = std::ranges::count(tokens, placeholder); places != std::ssize(images)) {
    reject(
        "expected an <|image_pad|> in the prompt for each of {} images, found {}: use a chat "
        "template that shows images",
        images.size(), places);
  }
  std::vector<Token> ids;
  std::vector<PlacedImage> placed;
  for (const Token token : tokens) {
    if (token == placeholder) {
      placed.push_back({static_cast<int>(ids.size()), images[placed.size()]});
      append_ids(*placed.back().image, ids);
    } else {
      ids.push_back(token);
    }
  }
  tokens = std::move(ids);
  return placed;
}

}  // namespace lode
