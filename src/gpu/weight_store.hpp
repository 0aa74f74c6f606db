// Weights in the card's memory. Matrices become patches as they load; tables keep the layout of
// their file.
#pragma once

#include <array>
#include <map>

#include "base/thread_pool.hpp"
#include "gpu/driver.hpp"
#include "ops/backend.hpp"

namespace lode::gpu {

class WeightStore {
 public:
  explicit WeightStore(Driver& driver);

  /// What `adopt` takes for a matrix.
  static size_t bytes_for(const Matrix& weights, Use use);
  /// What a store takes beyond that, at most.
  static size_t overhead_bytes();

  // As in Backend. An adopted stack's `data` is a table of its matrices' addresses.
  Matrix adopt(const Matrix& weights, Use use);
  MatrixStack adopt(const MatrixStack& weights);
  Vector adopt(Vector values);

  /// Frees what only loading needs.
  void finish_loading();

  /// A matrix that was adopted for products, as kernels see it.
  DeviceMatrix describe(const Matrix& weights, Use use = Use::kProduct) const;
  /// The same for lookups, in a matrix that was adopted for those or lies on the card as in its
  /// file.
  Table table(const Matrix& weights) const;

 private:
  /// What lets several threads feed the copy engine: one buffer fills while the other is sent.
  struct Staging {
    explicit Staging(Driver& driver);

    ThreadPool threads;
    std::array<Allocation, 2> buffers;
    Allocation landing;  // on the card, for rows that are to be repacked
  };

  Staging& staging();
  uint8_t* allocate(size_t bytes);
  void upload(uint8_t* to, const std::byte* from, size_t bytes);
  const std::byte* copy(std::span<const std::byte> bytes);
  /// Writes the patches of `weights`, which may stand for several matrices, to `to`.
  void place(uint8_t* to, const Matrix& weights, Use use);

  Driver& driver_;
  std::vector<Allocation> allocations_;
  std::vector<std::span<uint8_t>> gaps_;              // the unused ends of the allocations
  std::map<const uint32_t*, const uint32_t*> grids_;  // from the host's copy to the card's
  std::map<const std::byte*, Matrix> tied_;           // from a matrix's patches to its table
  std::unique_ptr<Staging> staging_;
};

}  // namespace lode::gpu
