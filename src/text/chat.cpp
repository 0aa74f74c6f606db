#include "text/chat.hpp"

namespace lode {

std::vector<ImageFile> Chat::images() const {
  std::vector<ImageFile> all;
  for (const Message& message : messages) {
    all.append_range(message.images);
  }
  return all;
}

}  // namespace lode
