#include "base/memory.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/os.hpp"

namespace lode {

Pages::Pages(size_t bytes, Size size) {
  if (bytes == 0) return;
  std::byte* start = os::allocate_pages(bytes, size);
  if (start == nullptr) {
    fail("the system refused {} of memory: use a smaller model or --max-context",
         format_bytes(bytes));
  }
  bytes_ = {start, bytes};
}

Pages::~Pages() {
  if (!bytes_.empty()) os::free_pages(bytes_);
}

}  // namespace lode
