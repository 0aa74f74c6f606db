// The seam between a GPU that holds only some of the routed experts, and the host that has them
// all. The host decides where each expert is used, and the GPU does as it is told.
#pragma once

#include <array>
#include <span>

#include "ops/batch.hpp"
#include "ops/operands.hpp"
#include "ops/rounding.hpp"

namespace lode {

/// An expert that the GPU is to pull over the link.
struct ExpertFetch {
  static constexpr size_t kAlignment = 16;

  /// Its matrices as in the file, in pinned memory, each at a multiple of kAlignment.
  std::array<const std::byte*, 3> from;
  size_t slot;
  int expert;  // in its layer
};

/// An expert that is on the card already.
struct HeldExpert {
  size_t slot;
  int expert;
};

struct ExpertMove {
  size_t from, to;  // slots
};

/// Where a layer's chosen experts are used. Each is named once, or else is the CPU's.
///
/// A slot is an offset into the card's Capacity::expert_bytes and the lent_bytes after them, and a
/// multiple of 256. It holds gate, up and down in turn, each in its Device::expert_bytes.
struct Placement {
  std::span<const HeldExpert> held{};
  std::span<const ExpertFetch> fetches{};
  bool computes = false;                // whether any is the CPU's
  std::span<const ExpertMove> moves{};  // in a sweep, for the card to make after the step
};

/// In a longer prompt pass, too few experts are chosen by so few rows that the CPU could keep up.
inline constexpr int kMostHelpedRows = 512;

/// Whether a pass may leave experts to the CPU.
inline bool is_helped(Path path, int rows) {
  return path == Path::kDecode || rows <= kMostHelpedRows;
}

/// A backend calls this from the thread that runs its passes. The results of `seed`, `place` and
/// `fetch_ahead` last until the next of those, before which the card must have made their fetches.
class ExpertSupply {
 public:
  virtual ~ExpertSupply() = default;

  /// By ExpertWeights::index. They have the types that are supplied, which may not be the file's.
  virtual std::span<const ExpertStacks> layers() const = 0;

  /// The experts of a layer with which the card starts.
  virtual std::span<const ExpertFetch> seed(int layer) = 0;

  /// From now on it uses only the slots from offset `first` up to `end`, and forgets what the
  /// others held. The backend may do as it likes with those. `place` needs room for a layer's
  /// experts.
  virtual void confine(size_t first, size_t end) = 0;

  /// The card will soon ask for this layer, and then wait. Does what can be done before.
  virtual void expect(int layer, Path path) = 0;

  /// `choices` are [rows, k] experts, and last until `compute`. An expert that is left to the CPU
  /// is so for all the rows that chose it.
  virtual Placement place(int layer, Path path, std::span<const int32_t> choices,
                          const SweepStep& step) = 0;

  /// After `place` in a sweep: the step's share of the next layer's experts, which the card may
  /// fetch while it works on this one.
  virtual std::span<const ExpertFetch> fetch_ahead() = 0;

  /// Computes the choices that `place` left to the CPU, while the GPU works on the others. `input`
  /// is x: [rows, D / kGroup]. Choice i gets ffn(x), without its weight, in row i of `out`.
  virtual void compute(std::span<const CodeGroup> input, float* out) = 0;

  /// After a helped pass: in those of its layers that had fetches, the GPU took `seconds` to pull
  /// `bytes` and multiply its own experts.
  virtual void observe_link(size_t bytes, double seconds) = 0;

  /// A pass has failed, so no slot of the card can be trusted.
  virtual void forget() = 0;
};

}  // namespace lode
