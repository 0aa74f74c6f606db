#include "gpu/weight_store.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "formats/grids.hpp"
#include "formats/recode.hpp"
#include "gpu/kernels/products.hpp"
#include "gpu/queue.hpp"

namespace lode::gpu {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kDriverPage = size_t{2} << 20;
/// Small tensors share allocations of this size, since the driver rounds each up to its page.
constexpr size_t kSlab = size_t{32} << 20;
constexpr size_t kStagingBytes = size_t{32} << 20;
constexpr size_t kTaskBytes = size_t{1} << 20;
constexpr int kMostThreads = 12;

size_t padded(size_t bytes) { return round_up(bytes, kAlignment); }

/// Types that no kernel multiplies in this role are widened, which loses nothing.
Matrix stored(Matrix weights, Use use) {
  const WeightType type = weights.type;
  if (type == WeightType::I8 || (use == Use::kPrecise && type_info(type).quantised()))
    weights.type = fits_q8_0(type) ? WeightType::Q8_0 : WeightType::F32;
  return weights;
}

/// All of a DeviceMatrix but its lookup table.
DeviceMatrix patches_of(const Matrix& weights, Use use) {
  const TypeInfo& type = type_info(weights.type);
  DeviceMatrix matrix = {};
  matrix.data = reinterpret_cast<const uint8_t*>(weights.data);
  matrix.rows = weights.rows;
  matrix.groups = weights.columns / kGroup;
  matrix.type = weights.type;
  matrix.takes_codes = type.quantised() && use != Use::kPrecise;
  const int groups = matrix.takes_codes ? patch_groups(type.block_weights) : 1;
  matrix.patches = ceil_div(matrix.groups, groups);
  matrix.patch_bytes = kTileRows * static_cast<int>(bytes_of(weights.type, groups * kGroup));
  matrix.patch_input_bytes = groups * matrix.group_bytes();
  return matrix;
}

size_t patch_bytes(const Matrix& weights, Use use) {
  const DeviceMatrix matrix = patches_of(stored(weights, use), use);
  return static_cast<size_t>(matrix.tiles()) * matrix.tile_bytes();
}

}  // namespace

WeightStore::Staging::Staging(Driver& driver)
    : threads(std::min(physical_cores(), kMostThreads)),
      buffers{driver.allocate_host(kStagingBytes), driver.allocate_host(kStagingBytes)},
      landing(driver.allocate(kStagingBytes)) {}

WeightStore::WeightStore(Driver& driver) : driver_(driver) {
  grids_[nullptr] = nullptr;
  for (const TypeInfo& info : expert_types()) {
    const std::span<const uint32_t> grid = grid_words(info.type);
    if (grids_.contains(grid.data())) continue;
    grids_[grid.data()] = reinterpret_cast<const uint32_t*>(copy(std::as_bytes(grid)));
  }
}

size_t WeightStore::bytes_for(const Matrix& weights, Use use) {
  const bool looked_up = use == Use::kLookup || use == Use::kTied;
  return (looked_up ? padded(weights.bytes()) : 0) +
         (use != Use::kLookup ? padded(patch_bytes(weights, use)) : 0);
}

size_t WeightStore::overhead_bytes() { return 8 * kSlab + kStagingBytes; }

Matrix WeightStore::adopt(const Matrix& weights, Use use) {
  const auto as_in_file = [&] {
    return Matrix{copy({weights.data, weights.bytes()}), weights.type, weights.rows,
                  weights.columns};
  };
  if (use == Use::kLookup) return as_in_file();
  uint8_t* data = allocate(patch_bytes(weights, use));
  place(data, weights, use);
  Matrix adopted = stored(weights, use);
  adopted.data = reinterpret_cast<const std::byte*>(data);
  if (use == Use::kTied) tied_[adopted.data] = as_in_file();
  return adopted;
}

MatrixStack WeightStore::adopt(const MatrixStack& weights) {
  Matrix first = weights.first;
  const size_t bytes = patch_bytes(first, Use::kProduct);
  uint8_t* data = allocate(bytes * weights.count);
  const bool in_one = weights.stride == first.bytes() && first.rows % kTileRows == 0;
  if (in_one) place(data, first.slice(0, first.rows * weights.count), Use::kProduct);

  std::vector<const uint8_t*> addresses(weights.count);
  for (int i = 0; i < weights.count; ++i) {
    addresses[i] = data + bytes * i;
    if (!in_one) place(data + bytes * i, weights[i], Use::kProduct);
  }
  first.data = copy(std::as_bytes(std::span(addresses)));
  return {stored(first, Use::kProduct), weights.count, 0};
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
  DeviceMatrix matrix = patches_of(weights, use);
  matrix.grid = grids_.at(grid.data());
  matrix.grid_bytes = static_cast<int>(grid.size_bytes());
  return matrix;
}

Table WeightStore::table(const Matrix& weights) const {
  const auto tied = tied_.find(weights.data);
  const Matrix& rows = tied != tied_.end() ? tied->second : weights;
  return {.data = reinterpret_cast<const uint8_t*>(rows.data),
          .grid = grids_.at(grid_words(rows.type).data()),
          .rows = rows.rows,
          .groups = rows.columns / kGroup,
          .row_bytes = static_cast<int>(rows.row_bytes()),
          .type = rows.type};
}

WeightStore::Staging& WeightStore::staging() {
  if (!staging_) staging_ = std::make_unique<Staging>(driver_);
  return *staging_;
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
  auto& [threads, buffers, landing] = staging();
  for (size_t done = 0; done < bytes; done += kStagingBytes) {
    const size_t size = std::min(bytes - done, kStagingBytes);
    uint8_t* buffer = buffers[0].get();
    threads.run(static_cast<int>(ceil_div(size, kTaskBytes)), [&](int task, int) {
      const size_t at = task * kTaskBytes;
      std::memcpy(buffer + at, from + done + at, std::min(size - at, kTaskBytes));
    });
    driver_.synchronise();  // which frees the other buffer
    driver_.upload(to + done, buffer, size);
    std::swap(buffers[0], buffers[1]);
  }
}

const std::byte* WeightStore::copy(std::span<const std::byte> bytes) {
  uint8_t* data = allocate(bytes.size());
  upload(data, bytes.data(), bytes.size());
  return reinterpret_cast<const std::byte*>(data);
}

void WeightStore::place(uint8_t* to, const Matrix& weights, Use use) {
  Matrix landed = stored(weights, use);
  uint8_t* landing = staging().landing.get();
  landed.data = reinterpret_cast<const std::byte*>(landing);
  const int step = static_cast<int>(kStagingBytes / (kTileRows * landed.row_bytes())) * kTileRows;
  if (step == 0)
    reject("rows of {} weights are too long for a GPU: use --device cpu", weights.columns);

  std::vector<float> wide;
  for (int first = 0; first < weights.rows; first += step) {
    landed.rows = std::min(step, weights.rows - first);
    const std::byte* from = weights.row(first);
    if (landed.type != weights.type) {
      wide.resize(static_cast<size_t>(landed.rows) * landed.columns);
      auto* bytes = reinterpret_cast<std::byte*>(wide.data());
      if (landed.type == WeightType::F32) {
        dequantise(weights.type, from, wide);
      } else {
        recode_as_q8_0(weights.slice(first, landed.rows), bytes);
      }
      from = bytes;
    }
    upload(landing, from, landed.bytes());

    DeviceMatrix patches = describe(landed, use);
    patches.data = to + static_cast<size_t>(first / kTileRows) * patches.tile_bytes();
    Queue queue;
    queue.add(Repack{{}, table(landed), patches},
              {"repacking",
               {ceil_div(patches.tiles() * patches.patches, Repack::kWarps)},
               Repack::kWarps * kLanes});
    driver_.launch(queue.launches());
  }
}

}  // namespace lode::gpu
