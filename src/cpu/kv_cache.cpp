#include "cpu/kv_cache.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/parallel.hpp"
#include "ops/host/kv_codes.hpp"

namespace lode::cpu {
namespace {

using host::part;
using host::product;
using host::Rows;
using host::Selection;

/// Rows that share each page while it is in the cache.
constexpr int kTileRows = 32;

int group_of(const AttentionShape& shape) {
  return shape.query_heads / std::max(1, shape.kv_heads);
}

/// A PageQuery's result, padded so that the next is aligned.
int result_width(const AttentionShape& shape) { return shape.head_size + kWidestVector; }

/// Enough for every part of a window at the end of the context.
int shared_result_count(const AttentionShape& shape, const Capacity& capacity) {
  return kMaxWindow * shape.query_heads * ceil_div(capacity.context + kMaxWindow, kPageSize);
}

size_t page_bytes(const AttentionShape& shape, const Capacity& capacity) {
  return product(capacity.pages, shape.layers, shape.kv_heads,
                 KvPage::bytes(shape.head_size, capacity.kv));
}

size_t working_bytes(const AttentionShape& shape, const Capacity& capacity, int threads) {
  const size_t results = product(shared_result_count(shape, capacity)) +
                         product(threads, 2, kTileRows, group_of(shape));
  return product(results, result_width(shape), sizeof(float)) +
         product(threads, 2, KvPage::bytes(shape.head_size, kKvFp16));
}

template <int Cells>
void copy_cells(const KvPage& from, int first, const KvPage& to, int cell) {
  std::copy_n(from.key_scales + first, Cells, to.key_scales + cell);
  std::copy_n(from.value_scales + first, Cells, to.value_scales + cell);
  std::copy_n(from.value(first), Cells * from.value_units, to.value(cell));
  const uint16_t* const source = from.key(first);
  uint16_t* const target = to.key(cell);
  for (int i = 0; i < from.key_units * kKeyTile; i += kKeyTile) {
    std::memcpy(target + i, source + i, Cells * sizeof *source);
  }
}

}  // namespace

KvCache::KvCache(const AttentionShape& shape, const Capacity& capacity, const Kernels& kernels,
                 ThreadPool& pool)
    : shape_(shape),
      type_(capacity.kv),
      group_(group_of(shape)),
      kernels_(kernels),
      pool_(pool),
      pages_(page_bytes(shape, capacity)),
      memory_(working_bytes(shape, capacity, pool.size())),
      shared_results_(memory_.rows(shared_result_count(shape, capacity), result_width(shape))) {
  const auto take_page = [&](KvType type) {
    const size_t bytes = KvPage::bytes(shape.head_size, type);
    return KvPage(memory_.take<std::byte>(bytes).data(), shape.head_size, type);
  };
  for (int thread = 0; thread < pool.size(); ++thread) {
    workspaces_.push_back({take_page(type_),
                           take_page(kKvFp16),
                           memory_.rows(kTileRows * group_, result_width(shape)),
                           memory_.rows(kTileRows * group_, result_width(shape)),
                           {}});
  }
}

size_t KvCache::bytes(const AttentionShape& shape, const Capacity& capacity, int threads) {
  return page_bytes(shape, capacity) + working_bytes(shape, capacity, threads);
}

KvPage KvCache::page(int layer, const host::PlacedSpan& span, int position, int head) const {
  const size_t index =
      (product(span.page_of(position), shape_.layers) + layer) * shape_.kv_heads + head;
  return {pages_.data() + index * KvPage::bytes(shape_.head_size, type_), shape_.head_size, type_};
}

void KvCache::store(int layer, const host::PlacedSpan& span, int position, std::span<float> keys,
                    std::span<float> values) {
  const int cell = position % kPageSize;
  for (int head = 0; head < shape_.kv_heads; ++head) {
    const std::span<float> key = part(keys, head, shape_.head_size);
    const std::span<float> value = part(values, head, shape_.head_size);
    const KvPage to = page(layer, span, position, head);
    if (!type_.has_codes()) {
      kernels_.store_cell(key.data(), value.data(), to, cell);
      continue;
    }
    host::mix(key);
    host::mix(value);
    to.key_scales[cell] = host::encode_head(key, type_.key_bits, to.key(cell), kKeyTile);
    to.value_scales[cell] = host::encode_head(value, type_.value_bits, to.value(cell), 1);
  }
}

void KvCache::attend(const Request& request) {
  if (type_.has_codes()) {
    for_each_row(pool_, request.pass.size(), [&](int row) {
      for (int h = 0; h < shape_.query_heads; ++h) {
        host::mix(part(request.queries[row], shape_.gated ? 2 * h : h, shape_.head_size));
      }
    });
  }
  cut_into_tiles(request);
  int parts = 0;
  for (const Tile& tile : tiles_) parts = std::max(parts, tile.parts);
  const bool too_few = pool_.size() > 1 && std::ssize(tiles_) < pool_.size() * kTasksPerThread;
  const size_t results = product(request.pass.size(), shape_.query_heads, parts);
  if (too_few && parts > 1 && results <= product(shared_results_.count)) {
    attend_part_by_part(request, parts);
  } else {
    attend_whole_tiles(request);
  }
}

/// Rows with a selection of their own make a tile each. The last rows, which see the most, come
/// first.
void KvCache::cut_into_tiles(const Request& request) {
  tiles_.clear();
  for (int head = 0; head < shape_.kv_heads; ++head) {
    for (const host::PlacedSpan& span : request.pass.spans()) {
      for (int end = span.first + span.count; end > span.first;) {
        const Selection& last = request.selections[end - 1];
        const int rows = last.dense() ? std::min(kTileRows, end - span.first) : 1;
        end -= rows;
        tiles_.push_back({end, rows, head, ceil_div(last.size(), kPageSize)});
      }
    }
  }
}

void KvCache::attend_whole_tiles(const Request& request) {
  pool_.run(static_cast<int>(tiles_.size()), [&](int task, int thread) {
    const Tile& tile = tiles_[task];
    Workspace& workspace = workspaces_[thread];
    attend_part(request, tile, 0, workspace.totals, workspace);
    for (int part = 1; part < tile.parts; ++part) {
      attend_part(request, tile, part, workspace.results, workspace);
      merge(request, tile, part, workspace.results, workspace.totals);
    }
    finish(request, tile, workspace.totals);
  });
}

void KvCache::attend_part_by_part(const Request& request, int parts) {
  const auto results = [&](const Tile& tile, int part) {
    const int row = (part * shape_.kv_heads + tile.head) * request.pass.size() + tile.first_row;
    return shared_results_.slice(row * group_, tile.rows * group_);
  };
  const auto tiles = static_cast<int>(tiles_.size());
  pool_.run(tiles * parts, [&](int task, int thread) {
    const Tile& tile = tiles_[task % tiles];
    const int part = task / tiles;
    if (part < tile.parts)
      attend_part(request, tile, part, results(tile, part), workspaces_[thread]);
  });
  pool_.run(tiles, [&](int task, int) {
    const Tile& tile = tiles_[task];
    for (int part = 1; part < tile.parts; ++part) {
      merge(request, tile, part, results(tile, part), results(tile, 0));
    }
    finish(request, tile, results(tile, 0));
  });
}

void KvCache::attend_part(const Request& request, const Tile& tile, int part, Rows results,
                          Workspace& workspace) const {
  const int stride = shape_.gated ? 2 * shape_.head_size : shape_.head_size;
  workspace.queries.clear();
  for (int i = 0; i < tile.rows; ++i) {
    const int row = tile.first_row + i;
    const int cells = std::min(kPageSize, request.selections[row].size() - part * kPageSize);
    for (int h = 0; h < group_ && cells > 0; ++h) {
      workspace.queries.push_back({&request.queries[row][(tile.head * group_ + h) * stride], cells,
                                   results[i * group_ + h].data()});
    }
  }
  const bool dense = request.selections[tile.first_row].dense();
  if (!dense) gather(request, tile, part, workspace.gathered);
  const host::PlacedSpan& span = request.pass.span_of(tile.first_row);
  const KvPage cells =
      dense ? page(request.layer, span, part * kPageSize, tile.head) : workspace.gathered;
  if (type_.has_codes()) kernels_.widen(cells, workspace.queries.back().cells, workspace.widened);
  kernels_.attend(workspace.queries, type_.has_codes() ? workspace.widened : cells);
}

/// Copies a part of a row's selection into a page. If blocks allow, it goes four cells at a time,
/// and may then copy up to three that lie past the row.
void KvCache::gather(const Request& request, const Tile& tile, int part, const KvPage& to) const {
  const Selection& selection = request.selections[tile.first_row];
  const host::PlacedSpan& span = request.pass.span_of(tile.first_row);
  const int cells = std::min(kPageSize, selection.size() - part * kPageSize);
  const int step = selection.block_size % 4 == 0 ? 4 : 1;
  const auto copy = step == 4 ? copy_cells<4> : copy_cells<1>;
  for (int cell = 0; cell < cells; cell += step) {
    const int position = selection[part * kPageSize + cell];
    copy(page(request.layer, span, position, tile.head), position % kPageSize, to, cell);
  }
}

void KvCache::merge(const Request& request, const Tile& tile, int part, Rows results,
                    Rows totals) const {
  const int d = shape_.head_size;
  for (int query = 0; query < tile.rows * group_; ++query) {
    if (request.selections[tile.first_row + query / group_].size() <= part * kPageSize) continue;
    const Vector result = results[query];
    const std::span<float> total = totals[query];
    const float peak = std::max(total[d], result[d]);
    const float kept = std::exp2(total[d] - peak);
    const float added = std::exp2(result[d] - peak);
    for (int i = 0; i < d; ++i) total[i] = kept * total[i] + added * result[i];
    total[d] = peak;
    total[d + 1] = kept * total[d + 1] + added * result[d + 1];
  }
}

void KvCache::finish(const Request& request, const Tile& tile, Rows totals) const {
  const int d = shape_.head_size;
  for (int query = 0; query < tile.rows * group_; ++query) {
    const int row = tile.first_row + query / group_;
    const int head = tile.head * group_ + query % group_;
    const Vector total = totals[query];
    float* const out = part(request.out[row], head, d).data();
    const float inverse = 1 / total[d + 1];
    for (int i = 0; i < d; ++i) out[i] = total[i] * inverse;
    if (type_.has_codes()) host::unmix({out, product(d)});
    if (shape_.gated) {
      const Vector gate = part(request.queries[row], 2 * head + 1, d);
      kernels_.apply_gate(Gate::kSigmoid, gate.data(), out, d, out);
    }
  }
}

}  // namespace lode::cpu
