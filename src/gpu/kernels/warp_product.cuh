// The decode path's product: one warp multiplies a run of patches by up to eight rows of input. The
// patches stream through two buffers of its own. The order of its sums depends on neither the
// number of rows nor the size of the buffers.
#pragma once

#include "gpu/kernels/fragments.cuh"
#include "gpu/kernels/staging.cuh"

namespace lode::gpu {

/// What a warp takes of a matrix: some whole tiles, or a part of one.
struct Share {
  const uint8_t* data;
  int tiles;
  int patches;  // of each

  /// Part `part` of a tile. `matrix` is where the weights lie, which for an expert is not the
  /// factor's `data`. Past the last tile or patch, the share is empty.
  LODE_DEVICE static Share of(const Factor& factor, const uint8_t* matrix, int tile, int part) {
    const int all = factor.matrix.patches;
    const int first = part * factor.warp_patches;
    const int patches =
        tile * kTileRows < factor.matrix.rows ? lesser(factor.warp_patches, all - first) : 0;
    return {element(matrix, tile * all + first, factor.matrix.patch_bytes), 1, greater(patches, 0)};
  }
};

class WarpProduct {
 public:
  /// Starts to fill the buffers, as two batches of copies.
  LODE_DEVICE WarpProduct(const Factor& factor, const Share& share, uint8_t* buffers)
      : factor_(factor),
        buffers_(buffers),
        tiles_(share.tiles),
        patches_(share.patches),
        next_(share.data),
        uncopied_(share.tiles * share.patches * factor.matrix.patch_bytes) {
    if (copies_in_bulk() && uncopied_ > 0 && lane() < 2) make_gate(gate(lane()));
    sync_warp();
#pragma unroll 1
    for (int batch = 0; batch < 2; ++batch) refill(batch);
  }

  /// Calls `emit(tile, sums)` with each tile's product. `input` starts at the share's first patch.
  template <int Rows, class Emit>
  LODE_DEVICE void multiply(const InputRows<Rows>& input, const uint32_t* grid, Emit&& emit) {
    with_patch(factor_.matrix, [&]<class Patch>(Patch) { run<Patch>(input, grid, emit); });
  }

  /// The same, for a matrix that is no routed expert's.
  template <int Rows, class Emit>
  LODE_DEVICE void multiply_dense(const InputRows<Rows>& input, const uint32_t* grid, Emit&& emit) {
    with_dense_patch(factor_.matrix, [&]<class Patch>(Patch) { run<Patch>(input, grid, emit); });
  }

  /// The same, for a matrix that is known to take SplitGroups.
  template <class Emit>
  LODE_DEVICE void multiply_split(const InputRows<kTileInputs>& input, Emit&& emit) {
    with_split_patch(factor_.matrix.type,
                     [&]<class Patch>(Patch) { run<Patch>(input, nullptr, emit); });
  }

 private:
  template <class Patch, int Rows, class Emit>
  LODE_DEVICE void run(const InputRows<Rows>& first_input, const uint32_t* grid, Emit&& emit) {
    using Own = Product<Patch>;
    int batch = 0;
    int unread = 0;  // patches of that batch
    const uint8_t* patch = nullptr;
    for (int tile = 0; tile < tiles_; ++tile) {
      Floats4 chains[4] = {};
      InputRows<Rows> input = first_input;
      for (int left = patches_; left > 0;) {
        if (unread == 0) {
          sync_warp();
          await_batch(batch);
          patch = at(batch);
          unread = factor_.batch;
        }
        const int count = lesser(left, unread);
#pragma unroll(Patch::kGroups < 8 ? 2 : 1)
        for (int i = 0; i < count; ++i) {
          Own::add(chains, patch, input, grid);
          patch += Patch::kBytes;
          input = input + Patch::kGroups * static_cast<int>(sizeof(typename Own::Group));
        }
        left -= count;
        unread -= count;
        if (unread == 0) refill(batch++);
      }
      emit(tile, Own::template total<Rows>(chains));
    }
  }

  LODE_DEVICE int batch_bytes() const { return factor_.batch * factor_.matrix.patch_bytes; }
  LODE_DEVICE Gate* gate(int batch) const {
    return reinterpret_cast<Gate*>(buffers_) + (batch & 1);
  }
  LODE_DEVICE uint8_t* at(int batch) const {
    return buffers_ + Factor::kGateBytes + (batch & 1) * batch_bytes();
  }

  /// Starts to copy the next patches to where `batch` lies.
  LODE_DEVICE void refill(int batch) {
    if (uncopied_ > 0) {
      const int bytes = lesser(uncopied_, batch_bytes());
      sync_warp();
      if (!copies_in_bulk()) {
        copy_patches(at(batch), next_, bytes, Reuse::kNone);
      } else if (lane() == 0) {
        copy_bulk(at(batch), next_, bytes, gate(batch));
      }
      next_ += bytes;
      uncopied_ -= bytes;
    }
    commit_copies();
  }

  LODE_DEVICE void await_batch(int batch) const {
    if (copies_in_bulk()) return await_gate(gate(batch), batch >> 1);
    await_copies<1>();
    sync_warp();
  }

  const Factor& factor_;
  uint8_t* buffers_;
  int tiles_, patches_;
  const uint8_t* next_;
  int uncopied_;
};

/// Stores a tile's sums for the block to read: those of input row i at `out + i * stride`.
LODE_DEVICE void publish(const Floats4& sums, float* out, int stride, int count) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int input = 2 * tile_quad() + i % 2;
    if (input < count) out[input * stride + tile_line() + i / 2 * 8] = sums[i];
  }
}

}  // namespace lode::gpu
