#include "base/bandwidth.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/memory.hpp"
#include "base/os.hpp"
#include "base/stopwatch.hpp"
#include "base/thread_pool.hpp"

namespace lode {
namespace {

constexpr size_t kBlockBytes = size_t{4} << 20;
constexpr size_t kRamBlocks = 64;  // over twice the largest cache of a desktop processor
constexpr int kRamPasses = 3;
constexpr size_t kLeastDiskBytes = size_t{32} << 20;
constexpr size_t kMostDiskBytes = size_t{512} << 20;

}  // namespace

double measure_ram_bandwidth(int threads) {
  const size_t blocks = std::clamp<size_t>(free_ram_bytes() / 2 / kBlockBytes, 1, kRamBlocks);
  const Pages memory(blocks * kBlockBytes);
  ThreadPool pool(threads);
  const auto pass = [&](auto visit) {
    const Stopwatch clock;
    pool.run(static_cast<int>(blocks),
             [&](int block, int) { visit(memory.data() + block * kBlockBytes); });
    return static_cast<double>(memory.size()) / clock.seconds();
  };
  pass([](std::byte* block) { std::memset(block, 1, kBlockBytes); });

  // The C library's search has the widest loads of any processor, and finds no zero here.
  const auto search = [](std::byte* block) {
    if (std::memchr(block, 0, kBlockBytes) != nullptr) fail("the RAM loses data: test it");
  };
  double best = 0;
  for (int i = 0; i < kRamPasses; ++i) best = std::max(best, pass(search));
  return best;
}

std::optional<double> measure_disk_bandwidth(const std::filesystem::path& file) {
  const Descriptor cached(os::open_file(file, os::Access::kRead));
  const Descriptor direct(os::reopen_direct(cached.number()));
  const Pages buffer(kBlockBytes);
  const Stopwatch clock;
  size_t total = 0;
  while (total < kMostDiskBytes && (total < kLeastDiskBytes || clock.seconds() < 1)) {
    const int64_t count = os::read_at(direct.number(), total, buffer.as<std::byte>());
    if (count <= 0) break;
    total += count;
  }
  if (total < kLeastDiskBytes) return std::nullopt;
  return static_cast<double>(total) / clock.seconds();
}

}  // namespace lode
