#include "gpu/kernels/head_parts.cuh"

namespace lode::gpu {
namespace {

constexpr int kIndexHead = AttentionLayer::kIndexHead;
constexpr float kLargestHalf = 65504;

LODE_DEVICE Floats2* own_turns() { return shared_as<PrepareHeads::Shared>().turns[warp()]; }

LODE_DEVICE void find_turns(const PrepareHeads& args, const Ints4& place) {
#pragma unroll 1
  for (int i = lane(); i < args.layer.shape.rope_size / 2; i += kLanes) {
    const Axis axis = args.axes.of_pair(i);
    const int position = axis == kTime ? place[kTime] : axis == kRow ? place[kRow] : place[kColumn];
    // The models were trained with the angle rounded to float32.
    const double turns = static_cast<float>(position) * args.frequencies[i] * 0.15915494309189535;
    Floats2 turn;
    sin_cos_pi(2 * static_cast<float>(turns - floor(turns)), turn[1], turn[0]);
    own_turns()[i] = turn;
  }
}

/// A head's values, spread over a warp.
class Head {
 public:
  LODE_DEVICE explicit Head(int size) : size_(size) {}

  template <class Visit>
  LODE_DEVICE void for_each(Visit&& visit) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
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
    const float factor = inverse_rms(squares(), size_, epsilon);
    for_each([&](float& value, int, int i) { value = value * factor * weights.values_[i]; });
  }

  /// By the angles of `find_turns`.
  LODE_DEVICE void turn(const AttentionShape& shape) {
    float* head = room<float>();
    for_each([&](float value, int index, int) { head[index] = value; });
    sync_warp();
    const int pairs = shape.rope_size / 2;
#pragma unroll 1
    for (int i = lane(); i < pairs; i += kLanes) {
      const float cosine = own_turns()[i][0];
      const float sine = own_turns()[i][1];
      float& first = head[shape.adjacent_pairs ? 2 * i : i];
      float& second = head[shape.adjacent_pairs ? 2 * i + 1 : pairs + i];
      const float turned = first * cosine - second * sine;
      second = first * sine + second * cosine;
      first = turned;
    }
    sync_warp();
    for_each([&](float& value, int index, int) { value = head[index]; });
  }

  /// As kv_rounding.hpp says.
  LODE_DEVICE void mix() {
    for_each([&](float& value, int index, int) { value *= mixing_sign(index); });
    hadamard(values_, size_ / kLanes, kLanes);
  }

  /// Divides by the power of two that brings every value into binary16's range, and returns it. The
  /// values end up finite in any case, so they cannot reach a row that masks them as 0 · NaN.
  LODE_DEVICE float fit() {
    const int field = bits_as<int>(largest()) >> 23;
    if (field == 255) {
      for_each([](float& value, int, int) { value = 0; });
      return __builtin_huge_valf();
    }
    const int exponent = greater(field - (127 + 14), 0);
    scale(bits_as<float>((127 - exponent) << 23));
    return static_cast<float>(exponent);
  }

  LODE_DEVICE void store_to(uint16_t* out, bool is_query = false) {
    for_each([&](float value, int index, int) {
      out[is_query ? query_place(index) : index] =
          float_to_f16(fabsf(value) > kLargestHalf ? copysignf(kLargestHalf, value) : value);
    });
  }

  /// Returns their scale.
  LODE_DEVICE float store_codes(uint16_t* units, int bits) {
    const float all_squares = squares();
    const KvRounding rounding(bits, largest(), all_squares * share_of(size_));
    int* codes = room<int>();
    float products = 0;
    sync_warp();
    for_each([&](float value, int index, int) {
      codes[index] = rounding.code(value);
      products = fmaf(value, KvRounding::level(bits, codes[index]), products);
    });
    sync_warp();
    const int count = size_ * bits / 16;
    for (int i = lane(); i < count; i += kLanes) {
      int unit = 0;
      for (int at = i + size_ - count; at >= 0; at -= count) unit = unit << bits | codes[at];
      units[i] = static_cast<uint16_t>(unit);
    }
    return KvRounding::scale(all_squares, lane_sum(products));
  }

 private:
  template <class T>
  LODE_DEVICE static T* room() {
    return reinterpret_cast<T*>(shared_as<PrepareHeads::Shared>().heads[warp()]);
  }

  LODE_DEVICE float squares() {
    float sum = 0;
    for_each([&](float value, int, int) { sum = fmaf(value, value, sum); });
    return lane_sum(sum);
  }

  LODE_DEVICE float largest() {
    uint32_t bits = 0;
    for_each([&](float value, int, int) { bits = greater(bits, bits_as<uint32_t>(fabsf(value))); });
    return bits_as<float>(warp_max(bits));
  }

  int size_;
  LaneValues values_ = {};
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

LODE_DEVICE void store_cell(const AttentionLayer& layer, Head& head, bool is_value, uint8_t* page,
                            int entry) {
  const int bits = is_value ? layer.type.value_bits : layer.type.key_bits;
  auto* units = reinterpret_cast<uint16_t*>(page + (is_value ? layer.layout.values : 0)) +
                entry * (layer.shape.head_size * bits / 16);
  const auto note = [&](int array, float value) {
    if (lane() == 0) store(page + array + 4 * entry, value);
  };
  if (layer.type.has_codes()) {
    const float scale = head.store_codes(units, bits);
    if (is_value) return note(layer.layout.exponents, log2f(scale));
    return note(layer.layout.key_scales, scale);
  }
  if (is_value) note(layer.layout.exponents, head.fit());
  head.store_to(units);
}

}  // namespace

LODE_KERNEL(PrepareHeads, PrepareHeads::kWarps* kLanes, 1) {
  const AttentionLayer& layer = args.layer;
  const Task task(layer, args.first_head + block().x * warps() + warp());
  const Role role = task.role;
  const int index = block().y;
  const Row row = fresh(layer.rows + index);
  uint8_t* const page = layer.cells.at(layer.page(row.slot, row.position));
  const int entry = task.head * kPageSize + row.position % kPageSize;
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
  if (role != Role::kValue) find_turns(args, place);
  await_inputs(args.stage);
  if (role == Role::kNone) return;

  const float* source = element(layer.projected, index, layer.stride, task.column);
  Head head(size);
  head.add(source);
  if (role == Role::kIndexKey) {
    const auto kept = [&](int back) {
      return element(layer.raw_keys, row.slot * kHistory + (row.position - back) % kHistory, size);
    };
    const bool ends_block = ((row.position + 1) & (block_size - 1)) == 0;
    Head raw = head;
#pragma unroll 3
    for (int back = 1; back < (ends_block ? block_size : 0); ++back) {
      head.add(back <= row.before ? source - back * layer.stride : kept(back));
    }
    if (args.remembers) raw.for_each([&](float value, int i, int) { kept(0)[i] = value; });
    if (!ends_block) return;
    head.scale(share_of(block_size));
  }
  if (norm != nullptr) head.normalise(weights, args.epsilon);
  if (role != Role::kValue) head.turn(layer.shape);
  if (role == Role::kIndexKey) {
    return head.store_to(layer.block_key(row.slot, row.position >> layer.block_bits));
  }
  if (role == Role::kIndexQuery) {
    return head.store_to(
        element(layer.index_queries, index * layer.indexer.heads + task.head, size));
  }

  if (layer.type.has_codes()) head.mix();
  if (role == Role::kQuery) {
    return head.store_to(element(layer.queries, index * layer.shape.query_heads + task.head, size),
                         /*is_query=*/true);
  }
  store_cell(layer, head, role == Role::kValue, page, entry);
}

}  // namespace lode::gpu
