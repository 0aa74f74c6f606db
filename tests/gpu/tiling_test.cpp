// The published models' sizes are too large to emulate, so their kernels are only laid out.
#include <gtest/gtest.h>

#include "gpu/emulator/driver.hpp"
#include "gpu/operations.hpp"

namespace lode::gpu {
namespace {

Shape published(int width, int streams, int query_heads, int value_heads, int ffn_width,
                ExpertShape experts) {
  return {
      .width = width,
      .streams = streams,
      .low_rank = streams > 1 ? 320 : 0,
      .ffn_width = ffn_width,
      .attention =
          {.layers = 1, .query_heads = query_heads, .kv_heads = 2, .head_size = 256, .gated = true},
      .indexer = streams > 1 ? IndexerShape{4, 128, 4, 2048} : IndexerShape{},
      .delta_net =
          {.layers = 1, .key_heads = 16, .value_heads = value_heads, .head_size = 128, .taps = 4},
      .experts = experts};
}

/// What a pass over a model of some shape needs, with memory that lies nowhere.
struct Layout {
  explicit Layout(const Shape& model) : shape(model) {}

  Pass pass(Path path, int rows, Queue& queue) const {
    return {{shape, path, rows, 8192},
            driver->card(),
            store,
            memory,
            queue,
            1,
            nullptr,
            memory.all,
            8192};
  }

  Shape shape;
  std::unique_ptr<Driver> driver = emulator::open_driver();
  WeightStore store{*driver};
  Arena nowhere;
  Memory memory{nowhere, shape, {.context = 8192, .pages = 32, .rows = 64}};
};

/// Queues every kind of branch. Matrices that cannot have `type` are Q8_0.
void queue_branches(const Pass& pass, WeightType type, WeightType precise_type) {
  const Shape& shape = pass.shape;
  const int width = shape.width;
  const auto matrix = [&](int rows, int columns, bool routed = false) {
    const bool fits = columns % type_info(type).block_weights == 0 && (routed || !is_trellis(type));
    return Matrix{nullptr, fits ? type : WeightType::Q8_0, rows, columns};
  };
  const auto precise = [&](int rows, int columns) {
    return Matrix{nullptr, precise_type, rows, columns};
  };
  const auto ffn = [&](int size, bool routed = false) {
    const Matrix up = matrix(size, width, routed);
    return FeedForwardWeights{up, up, matrix(width, size, routed)};
  };

  const int wide = shape.residual_width();
  read(pass, {{},
              precise(shape.low_rank, wide),
              precise(wide, shape.low_rank),
              precise(shape.streams, wide)});
  const int heads = shape.delta_net.value_heads;
  delta_net(pass, {0, matrix(shape.delta_net.channels(), width), matrix(128 * heads, width),
                   precise(heads, width), precise(heads, width), matrix(width, 128 * heads)});
  const int queries = 256 * shape.attention.query_heads;
  attention(pass,
            {0,
             matrix(2 * queries, width),
             matrix(512, width),
             matrix(512, width),
             matrix(width, queries),
             {},
             {},
             {precise(128 * shape.indexer.heads, width), precise(shape.indexer.head_size, width)}});
  join(pass, {matrix(1, width), matrix(width, 2 * width)});
  if (shape.experts.count == 0) return feed_forward(pass, ffn(shape.ffn_width));
  const FeedForwardWeights routed = ffn(shape.experts.width, true);
  experts(pass, {0,
                 precise(shape.experts.count, width),
                 precise(1, width),
                 {routed.gate},
                 {routed.up},
                 {routed.down},
                 ffn(shape.ffn_width)});
}

TEST(Tiling, FitsThePublishedSizesOfEveryTypeInAGamingCardsSharedMemory) {
  for (const Shape& shape :
       {published(2560, 4, 24, 48, 640, {512, 10, 640}),
        published(2048, 1, 16, 32, 512, {256, 8, 512}), published(5120, 1, 24, 48, 17408, {})}) {
    const Layout layout(shape);
    for (const TypeInfo& type : expert_types()) {
      if (type.type == WeightType::I8) continue;  // which is widened as it loads
      for (const WeightType precise : {WeightType::BF16, WeightType::F32, WeightType::Q8_0}) {
        for (const int rows : {1, 2, 3, 5, 8, 24, 64}) {
          Queue queue;
          const Path path = rows == 64 ? Path::kPrompt : Path::kDecode;
          queue_branches(layout.pass(path, rows, queue), type.type, precise);
          for (const Launch& launch : queue.launches()) {
            ASSERT_LE(launch.shared_bytes, layout.driver->card().shared_bytes)
                << launch.kernel << " for " << rows << " rows of " << shape.width << " in "
                << type.name << " and " << type_info(precise).name;
          }
        }
      }
    }
  }
}

// Each type may bring a lookup table of its own.
TEST(Tiling, FitsRoutedExpertsOfAnyTypeBesideASharedOneOfAnyOther) {
  const Layout layout(published(2560, 4, 24, 48, 640, {512, 10, 640}));
  const auto ffn = [](const TypeInfo& type) {
    const Matrix up = {nullptr, type.type, 640, 2560};
    return FeedForwardWeights{
        up, up, {nullptr, type.block_weights <= 128 ? type.type : WeightType::Q8_0, 2560, 640}};
  };
  const auto router = [](int rows) { return Matrix{nullptr, WeightType::BF16, rows, 2560}; };
  for (const TypeInfo& routed : expert_types()) {
    for (const TypeInfo& shared : all_weight_types()) {
      if (!routed.quantised() || !shared.quantised()) continue;
      const auto [gate, up, down] = ffn(routed);
      Queue queue;
      for (const int rows : {1, 4, 24}) {
        experts(layout.pass(Path::kDecode, rows, queue),
                {0, router(512), router(1), {gate}, {up}, {down}, ffn(shared)});
      }
      for (const Launch& launch : queue.launches()) {
        ASSERT_LE(launch.shared_bytes, layout.driver->card().shared_bytes)
            << launch.kernel << " for " << routed.name << " and " << shared.name;
      }
    }
  }
}

}  // namespace
}  // namespace lode::gpu
