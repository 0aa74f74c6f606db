#include "gpu/kernels/attention.hpp"
#include "gpu/kernels/basics.cuh"

namespace lode::gpu {
namespace {

constexpr int kIndexHead = AttentionLayer::kIndexHead;
constexpr float kLargestHalf = 65504;

/// A head's values, spread over a warp.
class Head {
 public:
  LODE_DEVICE explicit Head(int size) : size_(size) {}

  template <class Visit>
  LODE_DEVICE void for_each(Visit&& visit) {
#pragma unroll
    for (int i = 0; i < PrepareHeads::kMaxHead / kLanes; ++i) {
      if (i * kLanes < size_) visit(values_[i], i * kLanes + lane(), i);
    }
  }

  LODE_DEVICE void add(const float* from) {
    for_each([&](float& value, int index, int) { value += from[index]; });
  }
  LODE_DEVICE void scale(float factor) {
    for_each([&](float& value, int, int) { value *= factor; });
  }

  LODE_DEVICE void normalise(const Head& weights, float epsilon) {
    float squares = 0;
    for_each([&](float value, int, int) { squares = fmaf(value, value, squares); });
    const float factor = inverse_rms(lane_sum(squares), size_, epsilon);
    for_each([&](float& value, int, int i) { value = value * factor * weights.values_[i]; });
  }

  LODE_DEVICE void turn(const PrepareHeads& args, const Ints4& place) {
    float* head = shared_as<float[PrepareHeads::kWarps][PrepareHeads::kMaxHead]>()[warp()];
    for_each([&](float value, int index, int) { head[index] = value; });
    sync_warp();
    const int pairs = args.layer.shape.rope_size / 2;
    for (int i = lane(); i < pairs; i += kLanes) {
      const Axis axis = args.axes.of_pair(i);
      const int position = axis == kTime  ? place[kTime]
                           : axis == kRow ? place[kRow]
                                          : place[kColumn];
      // The models were trained with the angle rounded to float32.
      const double turns = static_cast<float>(position) * args.frequencies[i] * 0.15915494309189535;
      float sine = 0;
      float cosine = 0;
      sin_cos_pi(2 * static_cast<float>(turns - floor(turns)), sine, cosine);
      float& first = head[args.layer.shape.adjacent_pairs ? 2 * i : i];
      float& second = head[args.layer.shape.adjacent_pairs ? 2 * i + 1 : pairs + i];
      const float turned = first * cosine - second * sine;
      second = first * sine + second * cosine;
      first = turned;
    }
    sync_warp();
    for_each([&](float& value, int index, int) { value = head[index]; });
  }

  /// Divides by the power of two that brings every value into binary16's range, and returns it.
  LODE_DEVICE float fit() {
    uint32_t largest = 0;
    for_each([&](float value, int, int) {
      largest = greater(largest, bits_as<uint32_t>(fabsf(value)));
    });
    const int exponent = greater(static_cast<int>(warp_max(largest) >> 23) - (127 + 14), 0);
    scale(bits_as<float>((127 - exponent) << 23));
    return static_cast<float>(exponent);
  }

  LODE_DEVICE void store_to(uint16_t* out) {
    for_each([&](float value, int index, int) {
      out[index] =
          float_to_f16(fabsf(value) > kLargestHalf ? copysignf(kLargestHalf, value) : value);
    });
  }

 private:
  int size_;
  float values_[PrepareHeads::kMaxHead / kLanes] = {};
};

enum class Role : uint8_t { kQuery, kKey, kValue, kIndexQuery, kIndexKey, kNone };

/// Which head a warp takes, and where the projections hold it.
struct Task {
  Role role = Role::kNone;
  int head = 0;
  int column = 0;

  LODE_DEVICE Task(const AttentionLayer& layer, int index) {
    const AttentionShape& shape = layer.shape;
    int first = 0;
    const auto offer = [&](Role kind, int heads, int pitch) {
      if (index >= 0 && index < heads) {
        role = kind;
        head = index;
        column = first + index * pitch;
      }
      index -= heads;
      first += heads * pitch;
    };
    offer(Role::kQuery, shape.query_heads, shape.head_size * (shape.gated ? 2 : 1));
    offer(Role::kKey, shape.kv_heads, shape.head_size);
    offer(Role::kValue, shape.kv_heads, shape.head_size);
    offer(Role::kIndexQuery, layer.indexer.heads, kIndexHead);
    offer(Role::kIndexKey, layer.indexer.heads != 0 ? 1 : 0, kIndexHead);
  }
};

}  // namespace

LODE_KERNEL(PrepareHeads, PrepareHeads::kWarps* kLanes, 1) {
  const AttentionLayer& layer = args.layer;
  const Task task(layer, block().x * warps() + warp());
  const Role role = task.role;
  const int index = block().y;
  const Row row = fresh(layer.rows + index);
  const int cell = layer.cell(row.slot, row.position);
  const int block_size = layer.indexer.block_size;
  // A block's key stands at the place of its first position.
  const Ints4 place =
      fresh(args.places + row.place - (role == Role::kIndexKey ? block_size - 1 : 0));
  const int size = role < Role::kIndexQuery ? layer.shape.head_size : kIndexHead;
  const float* norm = role == Role::kQuery        ? args.query_norm
                      : role == Role::kKey        ? args.key_norm
                      : role == Role::kIndexQuery ? args.index_query_norm
                      : role == Role::kIndexKey   ? args.index_key_norm
                                                  : nullptr;
  Head weights(size);
  if (norm != nullptr) weights.add(norm);
  await_inputs(args.stage);
  if (role == Role::kNone) return;

  const float* source = element(layer.projected, index, layer.stride, task.column);
  Head head(size);
  head.add(source);
  if (role == Role::kValue) {
    const float exponent = head.fit();
    if (lane() == 0) layer.value_exponents[layer.entry(cell, task.head)] = exponent;
    return head.store_to(layer.values + layer.entry(cell, task.head) * size);
  }

  if (role == Role::kIndexKey) {
    const int position = row.position;
    const auto kept = [&](int at) {
      return element(layer.raw_keys, row.slot * kHistory + at % kHistory, size);
    };
    if (args.remembers) head.for_each([&](float value, int i, int) { kept(position)[i] = value; });
    if ((position + 1) % block_size != 0) return;
#pragma unroll 3
    for (int back = 1; back < block_size; ++back) {
      head.add(back <= row.before ? source - back * layer.stride : kept(position - back));
    }
    head.scale(1 / static_cast<float>(block_size));
  }
  if (norm != nullptr) head.normalise(weights, args.epsilon);
  head.turn(args, place);

  head.store_to(role == Role::kQuery
                    ? element(layer.queries, index * layer.shape.query_heads + task.head, size)
                : role == Role::kKey ? layer.keys + layer.entry(cell, task.head) * size
                : role == Role::kIndexQuery
                    ? element(layer.index_queries, index * layer.indexer.heads + task.head, size)
                    : element(layer.block_keys, cell / layer.indexer.block_size, size));
}

}  // namespace lode::gpu
