#pragma once

#include <cstdint>

namespace lode {

/// Where decode passes have found their routed experts. An expert counts once in a layer of a pass,
/// however many rows chose it, and for its size in the file.
struct ExpertTraffic {
  uint64_t passes = 0;
  uint64_t hits = 0;  // in VRAM
  uint64_t misses = 0;
  uint64_t link_bytes = 0;  // misses that the GPU fetched
  uint64_t cpu_bytes = 0;   // misses that the CPU computed
  uint64_t disk_bytes = 0;  // misses of either kind that were not in RAM
  uint64_t prompt_link_bytes = 0, prompt_cpu_bytes = 0;  // as above, in prompt passes

  ExpertTraffic since(const ExpertTraffic& before) const {
    return {passes - before.passes,
            hits - before.hits,
            misses - before.misses,
            link_bytes - before.link_bytes,
            cpu_bytes - before.cpu_bytes,
            disk_bytes - before.disk_bytes,
            prompt_link_bytes - before.prompt_link_bytes,
            prompt_cpu_bytes - before.prompt_cpu_bytes};
  }
};

}  // namespace lode
