#include "gpu/device.hpp"

#include "gpu/backend.hpp"
#include "gpu/kernels/attention.hpp"
#include "gpu/kernels/reading.hpp"

#include "gpu/memory.hpp"
#include "gpu/weight_store.hpp"

namespace lode::gpu {
namespace {

/// Refuses sizes that the kernels were not written for. No published model has one.
void check_shape(const Shape& shape) {
  const auto require = [](bool holds, std::string_view what, int found) {
    if (!holds)
      reject("the GPU kernels need {}, and this model has {}: use --device cpu", what, found);
  };
  const auto at_most = [&](int found, int most, std::string_view what) {
    require(found <= most, fmt::format("at most {} {}", most, what), found);
  };
  at_most(shape.width, 4 * Normalise::kFours * 1024, "values in an embedding");
  at_most(shape.streams, kMaxStreams, "residual streams");
  if (shape.low_rank != 0)
    at_most(shape.width, HyperDown::kMaxWidth, "values in a hyper-connection's stream");
  at_most(shape.experts.count, Route::kMaxExperts, "experts in a layer");
  at_most(shape.experts.used, Route::kMaxUsed, "experts for a token");
  at_most(shape.vocabulary, 1000000, "tokens");

  const int head = shape.attention.head_size;
  require(shape.attention.layers == 0 || head == 64 || head == 128 || head == 256,
          "attention heads of 64, 128 or 256", head);
  if (const IndexerShape& indexer = shape.indexer; indexer.heads != 0) {
    at_most(indexer.heads, kTileInputs, "indexer heads");
    require(indexer.head_size == AttentionLayer::kIndexHead, "indexer heads of 128",
            indexer.head_size);
    require(kPageSize % indexer.block_size == 0 && indexer.block_size <= kHistory / 2 &&
                indexer.budget % indexer.block_size == 0,
            "indexer blocks of 1, 2, 4, 8 or 16 that divide the budget", indexer.block_size);
  }
  if (const DeltaNetShape& delta_net = shape.delta_net; delta_net.layers != 0) {
    require(delta_net.head_size == DeltaState::kHead, "DeltaNet heads of 128", delta_net.head_size);
    require(delta_net.taps == DeltaState::kTaps, "a DeltaNet convolution of 4 taps",
            delta_net.taps);
  }
}

class DriverGpu final : public Gpu {
 public:
  explicit DriverGpu(std::unique_ptr<Driver> driver) : driver_(std::move(driver)) {}

  std::string name() const override { return driver_->card().name; }
  std::string fingerprint() const override { return name() + ", " + driver_->software(); }
  size_t free_bytes() const override { return driver_->free_bytes(); }
  size_t used_bytes() const override { return driver_->card().memory_bytes - free_bytes(); }
  void check() override { driver_->synchronise(); }
  double bandwidth() const override { return driver_->card().bandwidth; }
  int prompt_rows() const override { return 4096; }

  size_t working_bytes(const Shape& shape, const Capacity& capacity) const override {
    check_shape(shape);
    return backend_bytes(shape, capacity);
  }

  size_t weight_bytes(const Matrix& weights, Use use) const override {
    return WeightStore::bytes_for(weights, use);
  }

  std::shared_ptr<void> allocate_host(size_t bytes) override {
    return driver_->allocate_host(bytes);
  }

  bool offloads() const override { return true; }
  size_t prompt_bytes(const Shape& shape, const Capacity& capacity) const override {
    return borrowed_bytes(shape, capacity);
  }
  size_t lendable_bytes(const Shape& shape, const Capacity& capacity) const override {
    return KvPages(shape, capacity).card_bytes(capacity.pages);
  }
  std::shared_ptr<void> pin(std::span<std::byte> pages) override { return driver_->pin(pages); }

  std::unique_ptr<Backend> open(const Shape& shape, const Capacity& capacity) override {
    check_shape(shape);
    return open_backend(*driver_, shape, capacity);
  }

 private:
  std::unique_ptr<Driver> driver_;
};

}  // namespace

std::unique_ptr<Gpu> open_gpu(std::unique_ptr<Driver> driver) {
  return std::make_unique<DriverGpu>(std::move(driver));
}

std::unique_ptr<Gpu> open_gpu(int index) { return open_gpu(open_cuda(index)); }

}  // namespace lode::gpu
