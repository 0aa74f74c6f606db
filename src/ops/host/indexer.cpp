#include "ops/host/indexer.hpp"

#include <algorithm>

#include "ops/host/arithmetic.hpp"
#include "ops/host/top_k.hpp"

namespace lode::host {
namespace {

int blocks_in(int positions, const IndexerShape& shape) {
  return shape.heads > 0 ? positions / shape.block_size : 0;
}

size_t block_key_bytes(const Shape& shape, const Capacity& capacity) {
  return product(capacity.pages, shape.attention.layers, blocks_in(kPageSize, shape.indexer),
                 shape.indexer.head_size, sizeof(float));
}

size_t chosen_bytes(const Shape& shape, const Capacity& capacity) {
  return product(capacity.rows, blocks_in(shape.indexer.budget, shape.indexer), sizeof(int));
}

}  // namespace

Indexer::Indexer(const Shape& shape, const Capacity& capacity)
    : shape_(shape),
      rope_(shape.attention, shape.places),
      open_block_(capacity.slots, shape.attention.layers, shape.indexer.head_size),
      block_keys_(block_key_bytes(shape, capacity), Pages::Size::kSmall),
      chosen_(chosen_bytes(shape, capacity), Pages::Size::kSmall) {}

size_t Indexer::bytes(const Shape& shape, const Capacity& capacity) {
  return History::bytes(capacity.slots, shape.attention.layers, shape.indexer.head_size) +
         block_key_bytes(shape, capacity) + chosen_bytes(shape, capacity);
}

std::span<float> Indexer::block_key(int layer, const PlacedSpan& span, int block) const {
  const int per_page = blocks_in(kPageSize, shape_.indexer);
  const int page =
      span.page_of(block * shape_.indexer.block_size) * shape_.attention.layers + layer;
  return part(block_keys_.as<float>(), page * per_page + block % per_page,
              shape_.indexer.head_size);
}

/// head = rope(rms(head; norm), where), for each head.
void Indexer::place(std::span<float> heads, Vector norm, const Place& where) const {
  std::vector<float> turns(product(shape_.attention.rope_size));
  rope_.find_turns(where, turns);
  for (size_t first = 0; first < heads.size(); first += norm.size()) {
    const std::span<float> head = heads.subspan(first, norm.size());
    rms(head, norm, shape_.epsilon, head);
    rope_.apply(turns, head);
  }
}

void Indexer::store(const IndexerWeights& weights, int layer, const Pass& pass, Rows keys,
                    ThreadPool& pool) {
  const int size = shape_.indexer.block_size;
  pool.run(pass.size(), [&](int row, int) {
    const int end = pass.row(row).position + 1;
    if (end % size != 0) return;
    const std::span<float> key = block_key(layer, pass.span_of(row), end / size - 1);
    std::ranges::fill(key, 0.0F);
    for (int t = end - size; t < end; ++t) {
      add_scaled(key, 1 / static_cast<float>(size),
                 open_block_.at(layer, pass.span_of(row), keys, t));
    }
    place(key, weights.key_norm, pass.span_of(row).place(end - size));
  });
  open_block_.save(layer, pass, keys);
}

void Indexer::narrow(const IndexerWeights& weights, int layer, const Pass& pass, Rows queries,
                     std::span<Selection> selections, ThreadPool& pool) {
  const IndexerShape& shape = shape_.indexer;
  const int size = shape.block_size;
  const int budget = blocks_in(shape.budget, shape);
  pool.run(pass.size(), [&](int row, int) {
    const int position = pass.row(row).position;
    const int blocks = (position + 1) / size;
    if (blocks <= budget) return;
    place(queries[row], weights.query_norm, pass.span_of(row).place(position));

    // The common factor 1 / sqrt(di) cannot change the choice.
    std::vector<float> scores(product(blocks));
    for (int block = 0; float& score : scores) {
      const Vector key = block_key(layer, pass.span_of(row), block++);
      for (int h = 0; h < shape.heads; ++h) {
        score += std::max(0.0F, dot(part(queries[row], h, shape.head_size), key));
      }
    }
    const std::span<int> chosen = part(chosen_.as<int>(), row, budget);
    top_k(scores, chosen);
    std::ranges::sort(chosen);
    selections[static_cast<size_t>(row)] = {chosen, size, blocks * size, position};
  });
}

}  // namespace lode::host
