// The seam between a GPU that holds only some of the routed experts, and the host that has them
// all. The host decides where each expert is used, and the GPU does as it is told.
#pragma once

#include <array>
#include <span>

#include "formats/matrix.hpp"
#include "ops/batch.hpp"
#include "ops/rounding.hpp"

namespace lode {

/// A layer's routed experts in their file: gate, up and down.
using ExpertStacks = std::array<MatrixStack, 3>;

/// An expert that the GPU is to pull over the link.
struct ExpertFetch {
  static constexpr size_t kAlignment = 16;

  /// Its matrices as in the file, in pinned memory, each at a multiple of kAlignment.
  std::array<const std::byte*, 3> from;
  size_t slot;
  int expert;  // in its layer
};

/// Where a layer's chosen experts are used.
///
/// A slot is an offset into the Capacity::expert_bytes of the card, and a multiple of 256. It holds
/// gate, up and down in turn, each in its Device::expert_bytes.
struct Placement {
  static constexpr size_t kHost = ~size_t{0};

  std::span<const size_t> slots;         // for each choice; kHost if the CPU computes it
  std::span<const ExpertFetch> fetches;  // each expert once
};

/// A backend calls this from the thread that runs its passes. A Placement, and the memory that its
/// fetches name, stay as they are until the next `seed` or `place`.
class ExpertSupply {
 public:
  virtual ~ExpertSupply() = default;

  /// By ExpertWeights::index.
  virtual std::span<const ExpertStacks> layers() const = 0;

  /// The experts of a layer with which the card starts.
  virtual std::span<const ExpertFetch> seed(int layer) = 0;

  /// `choices` are [rows, k] experts. Only the decode path leaves any to the CPU, and then for all
  /// the rows that chose it.
  virtual Placement place(int layer, Path path, std::span<const int32_t> choices) = 0;

  /// Computes the choices that `place` left to the CPU, while the GPU works on the others. `input`
  /// is x: [rows, D / kGroup]. Choice i gets ffn(x), without its weight, in row i of `out`.
  virtual void compute(std::span<const CodeGroup> input, float* out) = 0;

  /// After a decode pass: in those of its layers that had fetches, the GPU took `seconds` to pull
  /// `bytes` and multiply its own experts.
  virtual void observe_link(size_t bytes, double seconds) = 0;

  /// A pass has failed, so no slot of the card can be trusted.
  virtual void forget() = 0;
};

}  // namespace lode
