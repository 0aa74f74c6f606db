// Which positions each row attends to. IndexerWeights has the formulas.
#pragma once

#include <vector>

#include "base/thread_pool.hpp"
#include "ops/host/history.hpp"
#include "ops/host/rope.hpp"

namespace lode::host {

/// Positions in rising order: whole blocks, and then `tail` … `last`.
struct Selection {
  std::span<const int> blocks;
  int block_size = 1;
  int tail = 0;
  int last = 0;

  bool dense() const { return tail == 0; }
  int in_blocks() const { return static_cast<int>(blocks.size()) * block_size; }
  int size() const { return in_blocks() + last + 1 - tail; }
  int operator[](int i) const {
    if (i >= in_blocks()) return tail + i - in_blocks();
    return blocks[static_cast<size_t>(i / block_size)] * block_size + i % block_size;
  }
};

class Indexer {
 public:
  Indexer(const Shape& shape, const Capacity& capacity);
  static size_t bytes(const Shape& shape, const Capacity& capacity);

  /// Stores the keys of the blocks that the pass completes. `keys` are the projections of x.
  void store(const IndexerWeights& weights, int layer, const Pass& pass, Rows keys,
             ThreadPool& pool);
  /// Narrows the selection of each row that has more blocks than the budget.
  void narrow(const IndexerWeights& weights, int layer, const Pass& pass, Rows queries,
              std::span<Selection> selections, ThreadPool& pool);

  void add_to(StateMap& map) const;

 private:
  std::span<float> block_key(int layer, const PlacedSpan& span, int block) const;
  void place(std::span<float> heads, Vector norm, const Place& where) const;

  Shape shape_;
  Rope rope_;
  History open_block_;
  Pages block_keys_;  // by page, layer and block
  Pages chosen_;      // blocks, by row
};

}  // namespace lode::host
