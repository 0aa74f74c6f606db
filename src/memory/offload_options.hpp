// What the user may say about where routed experts are kept. The plan chooses what is left open.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace lode {

struct OffloadOptions {
  std::optional<size_t> vram_limit{};    // in bytes, the driver's context included
  std::optional<size_t> vram_reserve{};  // bytes that are left free
  /// Experts on the card, of the mean size. It offloads even where all would fit.
  std::optional<int> cache_experts{};
  std::optional<int> kv_resident{};   // tokens of KV in VRAM; the rest are in RAM
  std::optional<size_t> ram_bytes{};  // for experts
  /// RAM holds only the experts in use, and reads them through the system's file cache.
  bool mmap = false;
  /// Of a decode round's misses, the share that the GPU fetches. The CPU computes the others.
  std::optional<float> pcie_share{};
  int threads = 0;                       // that compute experts; 0: one for each core
  std::filesystem::path ranking_file{};  // keeps the ranking between runs; empty: nothing does
};

}  // namespace lode
