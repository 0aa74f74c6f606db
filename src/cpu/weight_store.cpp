#include "cpu/weight_store.hpp"

#include <algorithm>

#include "formats/decoders.hpp"

namespace lode::cpu {
namespace {

constexpr size_t kSlabBytes = size_t{256} << 20;

Storage storage_for(const Matrix& weights, Use use) {
  const bool rounds =
      type_info(weights.type).quantised() && (use == Use::kProduct || use == Use::kTied);
  return rounds ? Storage::kPanels : Storage::kFloats;
}

PanelLayout layout_of(WeightType type) {
  return with_decoder(type, []<class Decoder>(Decoder) {
    if constexpr (Quantised<Decoder>) return panel_layout<Decoder>(Storage::kPanels);
    return PanelLayout();
  });
}

/// Reads one row back out of its panel.
void unpack_row(const PanelLayout& layout, const std::byte* panel, int row, std::span<float> out) {
  const auto fields = [&](const std::byte* words, int bits, int step) {
    const auto word = load<uint32_t>(words + word_of_step(step, bits) * kWordBytes + 4 * row);
    return word >> shift_of_step(step, bits) & ((1U << bits) - 1) * 0x01010101;
  };
  const auto factor = [&](const std::byte* factors) {
    return layout.halves ? f16_to_float(load<uint16_t>(factors + 2 * row))
                         : load<float>(factors + 4 * row);
  };

  for (int first = 0; first < std::ssize(out); first += layout.run) {
    const std::byte* const group = panel + layout.group_at(first / kGroup);
    const std::byte* const factors = group + layout.scales_at(first % kGroup / layout.run);
    const float scale = factor(factors);
    const float offset = layout.offsets ? factor(factors + layout.factor_bytes()) : 0;
    for (int column = first; column < first + layout.run; column += 4) {
      const int step = column % kGroup / 4;
      const uint32_t codes = fields(group, layout.low_bits, step) |
                             fields(group + layout.low_bits * kWordBytes, layout.high_bits, step)
                                 << layout.low_bits;
      for (int i = 0; i < 4; ++i) {
        const int stored = static_cast<int>(codes >> 8 * i & 255);
        const int code = layout.levels ? static_cast<int>(panel[stored]) : stored;
        out[column + i] = scale * static_cast<float>(code - layout.zero) + offset;
      }
    }
  }
}

}  // namespace

size_t WeightStore::bytes(const Matrix& weights, Use use) {
  if (use == Use::kLookup) return 0;
  if (storage_for(weights, use) == Storage::kFloats) return weights.bytes();
  return layout_of(weights.type).bytes(weights.columns) * ceil_div(weights.rows, kPanelRows);
}

std::byte* WeightStore::allocate(size_t bytes) {
  if (slabs_.empty() || bytes > slabs_.back().size() - slab_used_) {
    slabs_.emplace_back(std::max(bytes, kSlabBytes));
    slab_used_ = 0;
  }
  slab_used_ += bytes;
  return slabs_.back().data() + slab_used_ - bytes;
}

Matrix WeightStore::adopt(const Matrix& weights, Use use) {
  Weights& kept = adopted_.emplace_back(Weights{weights, storage_for(weights, use)});
  if (kept.storage == Storage::kPanels) {
    const size_t panel_bytes = layout_of(weights.type).bytes(weights.columns);
    std::byte* const panels = allocate(bytes(weights, use));
    pool_.run(ceil_div(weights.rows, kPanelRows), [&](int panel, int) {
      const int first = panel * kPanelRows;
      kernels_.pack(weights.slice(first, std::min(kPanelRows, weights.rows - first)),
                    Storage::kPanels, panels + panel * panel_bytes);
    });
    kept.matrix.data = panels;
  }
  return {reinterpret_cast<const std::byte*>(&kept), weights.type, weights.rows, weights.columns};
}

Weights WeightStore::expert(const MatrixStack& stack, int index, Vector scales) {
  const bool quantised = type_info(stack.first.type).quantised();
  return {stack[index], quantised ? Storage::kBlocks : Storage::kFloats, scale_of(scales, index)};
}

void WeightStore::look_up(const Weights& table, int row, std::span<float> out) {
  const Matrix& matrix = table.matrix;
  if (table.storage != Storage::kPanels) return dequantise(matrix.type, matrix.row(row), out);
  const PanelLayout layout = layout_of(matrix.type);
  unpack_row(layout, matrix.data + layout.bytes(matrix.columns) * (row / kPanelRows),
             row % kPanelRows, out);
}

}  // namespace lode::cpu
