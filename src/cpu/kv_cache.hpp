// The CPU's KV cache, and attention over it.
#pragma once

#include <vector>

#include "base/thread_pool.hpp"
#include "cpu/kernels.hpp"
#include "ops/host/indexer.hpp"

namespace lode::cpu {

/// A query attends to its positions in parts of kPageSize, and the parts' results are merged in
/// order. One thread may do all of that, or many may share the parts, with the same outcome.
class KvCache {
 public:
  KvCache(const AttentionShape& shape, const Capacity& capacity, const Kernels& kernels,
          ThreadPool& pool);
  static size_t bytes(const AttentionShape& shape, const Capacity& capacity, int threads);

  /// `keys` and `values` have all the heads of one position. It may change them.
  void store(int layer, const host::PlacedSpan& span, int position, std::span<float> keys,
             std::span<float> values);

  struct Request {
    int layer;
    const host::Pass& pass;
    std::span<const host::Selection> selections;
    host::Rows queries;  // each head followed by its gate, if the model has one; it may change them
    host::Rows out;      // o
  };

  void attend(const Request& request);

  KvType type() const { return type_; }
  void add_to(StateMap& map) const;

 private:
  /// The queries that some consecutive rows of a span put to one KV head.
  struct Tile {
    int first_row;
    int rows;
    int head;
    int parts;
  };

  /// What each thread works in.
  struct Workspace {
    KvPage gathered;
    KvPage widened;
    host::Rows totals;
    host::Rows results;
    std::vector<PageQuery> queries;
  };

  KvPage page(int layer, const host::PlacedSpan& span, int position, int head) const;
  void cut_into_tiles(const Request& request);
  void attend_whole_tiles(const Request& request);
  void attend_part_by_part(const Request& request, int parts);
  void attend_part(const Request& request, const Tile& tile, int part, host::Rows results,
                   Workspace& workspace) const;
  void gather(const Request& request, const Tile& tile, int part, const KvPage& to) const;
  void merge(const Request& request, const Tile& tile, int part, host::Rows results,
             host::Rows totals) const;
  void finish(const Request& request, const Tile& tile, host::Rows totals) const;

  AttentionShape shape_;
  KvType type_;
  int group_;  // query heads for each KV head
  const Kernels& kernels_;
  ThreadPool& pool_;
  Pages pages_;  // by page, layer and head
  host::Arena memory_;
  host::Rows shared_results_;
  std::vector<Workspace> workspaces_;
  std::vector<Tile> tiles_;
};

}  // namespace lode::cpu
