#include "text/chat.hpp"

namespace lode {

std::vector<ImageFile> Chat::images() const {
  std::vector<ImageFile> all;
  for (const Message& message : messages) {
    all.insert(all.end(), message.images.begin(), message.images.end());
  }
  return all;
}

}  // namespace lode
