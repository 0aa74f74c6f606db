#include "gpu/weight_store.hpp"

#include <algorithm>
#include <cstring>

#include "formats/grids.hpp"

namespace lode::gpu {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kDriverPage = size_t{2} << 20;
/// Small tensors share allocations of this size, since the driver rounds each up to its page.
constexpr size_t kSlab = size_t{32} << 20;
constexpr size_t kStagingBytes = size_t{32} << 20;
constexpr size_t kTaskBytes = size_t{1} << 20;
constexpr int kMostThreads = 12;

/// Copies to shared memory may run a little past the end of a row.
size_t padded(size_t bytes) { return round_up(bytes + 2 * kChunk, kAlignment); }

/// Types that no kernel multiplies in this role are widened, which loses nothing.
WeightType stored_type(WeightType type, Use use) {
  if (use == Use::kLookup) return type;
  const bool unfit =
      use == Use::kPrecise && type_info(type).quantised() && type != WeightType::Q8_0;
  return unfit || type == WeightType::I8 ? WeightType::F32 : type;
}

Matrix stored(Matrix weights, Use use) {
  weights.type = stored_type(weights.type, use);
  return weights;
}

}  // namespace

WeightStore::Staging::Staging(Driver& driver)
    : threads(std::min(physical_cores(), kMostThreads)),
      buffers{driver.allocate_host(kStagingBytes), driver.allocate_host(kStagingBytes)} {}

WeightStore::WeightStore(Driver& driver) : driver_(driver) {
  grids_[nullptr] = nullptr;
  for (const TypeInfo& info : all_weight_types()) {
    const std::span<const uint32_t> grid = grid_words(info.type);
    if (grids_.contains(grid.data())) continue;
    grids_[grid.data()] = reinterpret_cast<const uint32_t*>(copy(std::as_bytes(grid)));
  }
}

size_t WeightStore::bytes_for(const Matrix& weights, Use use) {
  return padded(stored(weights, use).bytes());
}

size_t WeightStore::overhead_bytes() { return 8 * kSlab; }

Matrix WeightStore::adopt(const Matrix& weights, Use use) {
  Matrix adopted = stored(weights, use);
  uint8_t* data = allocate(adopted.bytes());
  place(data, weights, adopted.type);
  adopted.data = reinterpret_cast<const std::byte*>(data);
  return adopted;
}

MatrixStack WeightStore::adopt(const MatrixStack& weights) {
  Matrix first = stored(weights.first, Use::kProduct);
  const size_t bytes = first.bytes();
  uint8_t* data = allocate(bytes * weights.count);
  const bool verbatim = first.type == weights.first.type && weights.stride == bytes;
  if (verbatim) upload(data, weights.first.data, bytes * weights.count);

  std::vector<const uint8_t*> addresses(weights.count);
  for (int i = 0; i < weights.count; ++i) {
    addresses[i] = data + bytes * i;
    if (!verbatim) place(data + bytes * i, weights[i], first.type);
  }
  first.data = copy(std::as_bytes(std::span(addresses)));
  return {first, weights.count, 0};
}

Vector WeightStore::adopt(Vector values) {
  if (values.empty()) return {};
  return {reinterpret_cast<const float*>(copy(std::as_bytes(values))), values.size()};
}

void WeightStore::finish_loading() {
  if (!staging_) return;
  driver_.synchronise();
  staging_.reset();
}

DeviceMatrix WeightStore::describe(const Matrix& weights, Use use) const {
  const std::span<const uint32_t> grid = grid_words(weights.type);
  return {.data = reinterpret_cast<const uint8_t*>(weights.data),
          .grid = grids_.at(grid.data()),
          .grid_bytes = static_cast<int>(grid.size_bytes()),
          .rows = weights.rows,
          .groups = weights.columns / kGroup,
          .row_bytes = static_cast<int>(weights.row_bytes()),
          .bytes_of_8_groups = static_cast<int>(bytes_of(weights.type, 8 * kGroup)),
          .type = weights.type,
          .takes_codes = type_info(weights.type).quantised() && use != Use::kPrecise};
}

uint8_t* WeightStore::allocate(size_t bytes) {
  bytes = padded(bytes);
  auto gap =
      std::ranges::find_if(gaps_, [&](std::span<uint8_t> each) { return each.size() >= bytes; });
  if (gap == gaps_.end()) {
    const size_t size = bytes < kSlab / 8 ? kSlab : round_up(bytes, kDriverPage);
    allocations_.push_back(driver_.allocate(size));
    gap = gaps_.emplace(gaps_.end(), allocations_.back().get(), size);
  }
  uint8_t* data = gap->data();
  *gap = gap->subspan(bytes);
  return data;
}

void WeightStore::upload(uint8_t* to, const std::byte* from, size_t bytes) {
  if (bytes <= kTaskBytes) return driver_.upload(to, from, bytes);
  if (!staging_) staging_ = std::make_unique<Staging>(driver_);
  for (size_t done = 0; done < bytes; done += kStagingBytes) {
    const size_t size = std::min(bytes - done, kStagingBytes);
    uint8_t* buffer = staging_->buffers[0].get();
    staging_->threads.run(static_cast<int>(ceil_div(size, kTaskBytes)), [&](int task, int) {
      const size_t at = task * kTaskBytes;
      std::memcpy(buffer + at, from + done + at, std::min(size - at, kTaskBytes));
    });
    driver_.synchronise();  // which frees the other buffer
    driver_.upload(to + done, buffer, size);
    std::swap(staging_->buffers[0], staging_->buffers[1]);
  }
}

const std::byte* WeightStore::copy(std::span<const std::byte> bytes) {
  uint8_t* data = allocate(bytes.size());
  upload(data, bytes.data(), bytes.size());
  return reinterpret_cast<const std::byte*>(data);
}

void WeightStore::place(uint8_t* to, const Matrix& weights, WeightType type) {
  if (type == weights.type) return upload(to, weights.data, weights.bytes());
  std::vector<float> wide(static_cast<size_t>(weights.rows) * weights.columns);
  dequantise(weights.type, weights.data, wide);
  upload(to, reinterpret_cast<const std::byte*>(wide.data()), wide.size() * sizeof(float));
}

}  // namespace lode::gpu
