// The room that a routed expert takes in each kind of memory.
#pragma once

#include "ops/backend.hpp"

namespace lode {

inline constexpr size_t kSlotAlignment = 256;

/// Pages are pinned, and files are read past the system's cache, in multiples of this.
inline constexpr size_t kBlockBytes = 4096;

/// How a slot of RAM holds an expert's three matrices.
enum class Packing : bool {
  kTight,
  kBlocks,  // each with the rest of the file's blocks that it touches, so as to be read directly
};

/// Of each expert in one layer.
struct ExpertSize {
  size_t on_card = 0;
  std::array<size_t, 3> in_file{};

  static ExpertSize of(const ExpertStacks& stacks, const Device& device);

  size_t file_bytes() const { return in_file[0] + in_file[1] + in_file[2]; }
  /// Where a matrix's room begins in a slot of RAM.
  size_t start_in_ram(int matrix, Packing packing) const;
  size_t in_ram(Packing packing) const { return round_up(start_in_ram(3, packing), kBlockBytes); }
};

}  // namespace lode
