// What the kinds of patch are made of.
#pragma once

#include "formats/decoders.hpp"
#include "gpu/kernels/basics.cuh"

namespace lode::gpu {

/// `Count` words for each lane, in pieces as wide as a load can be.
template <int Count>
struct LaneWords {
  static constexpr int kPiece = Count % 4 == 0 ? 4 : Count % 2 == 0 ? 2 : 1;
  static constexpr int kBytes = Count * kLanes * static_cast<int>(sizeof(uint32_t));
  using Piece = Pack<uint32_t, kPiece>;

  Piece pieces[Count / kPiece];

  LODE_DEVICE static LaneWords read(const uint8_t* from) {
    LaneWords words;
#pragma unroll
    for (int i = 0; i < Count / kPiece; ++i)
      words.pieces[i] = reinterpret_cast<const Piece*>(from)[i * kLanes + lane()];
    return words;
  }
  LODE_DEVICE void write(uint8_t* to) const {
#pragma unroll
    for (int i = 0; i < Count / kPiece; ++i)
      reinterpret_cast<Piece*>(to)[i * kLanes + lane()] = pieces[i];
  }

  LODE_DEVICE uint32_t& operator[](int i) { return pieces[i / kPiece][i % kPiece]; }
  LODE_DEVICE uint32_t operator[](int i) const { return pieces[i / kPiece][i % kPiece]; }
};

/// The weights of a file that one patch is made of.
template <class Decoder>
struct PatchSource {
  const Table& table;
  int first_row, first_group;

  /// The block that holds a weight of the patch, or null past the matrix's edge.
  LODE_DEVICE const uint8_t* block(int row, int column) const {
    row += first_row;
    column += first_group * kGroup;
    if (row >= table.rows || column >= table.groups * kGroup) return nullptr;
    return element(table.data, row, table.row_bytes, column / Decoder::kWeights * Decoder::kBytes);
  }
};

/// Two operands of the tensor cores.
struct Operands {
  Words4 of[2];

  LODE_DEVICE uint32_t& operator[](int i) { return of[i / 4][i % 4]; }
};

/// What the patches for products with int8 have in common.
template <Quantised Decoder>
struct IntegerPatch {
  static constexpr bool kTakesCodes = true;
  static constexpr int kGroups = patch_groups(Decoder::kWeights);
  static constexpr int kBytes = kTileRows * kGroups * kGroup / Decoder::kWeights * Decoder::kBytes;
  static constexpr int kRuns = kGroup / Decoder::kRun;
  static constexpr bool kHasOffset = Decoder::kHasOffset;
  /// What sums of the unpacked codes must be multiplied by.
  static constexpr float kUnit = 1;
};

}  // namespace lode::gpu
