#include "gpu/kernels/ranking.cuh"
#include "gpu/kernels/sampling.hpp"

namespace lode::gpu {
namespace {

constexpr float kInfinity = __builtin_huge_valf();

/// The largest value offered, and the lowest token among those that have it.
struct Best {
  uint32_t key = 0;
  Token token = kNoToken;

  LODE_DEVICE void offer(float value, Token candidate) {
    const uint32_t offered = order_key(value);
    if (offered > key || (offered == key && candidate < token)) *this = {offered, candidate};
  }

  LODE_DEVICE Best over_warp() const {
    const uint32_t top = warp_max(key);
    return {top, static_cast<Token>(~warp_max(key == top ? ~static_cast<uint32_t>(token) : 0))};
  }

  LODE_DEVICE Best over_block(Best (&partials)[kLanes]) const {
    const Best own = over_warp();
    if (lane() == 0) partials[warp()] = own;
    sync_block();
    return (lane() < warps() ? partials[lane()] : Best{}).over_warp();
  }
};

struct PickSpace {
  CutSpace cuts[3];
  Best bests[2][kLanes];
  float totals[kLanes];
  uint32_t masses[2];  // the high and low digits of a sum
  uint32_t live_count;
};
static_assert(sizeof(PickSpace) <= Pick::kSharedBytes);

/// Steps 1 to 4 of Sampler, for a row whose largest logit is `top`.
LODE_DEVICE Token draw(const LogitRows& rows, const Sampler& sampler, int position, float top,
                       PickSpace& space) {
  const int row = block().x;
  const Slice* slices = element(rows.slices, row, rows.slice_count());
  const bool adjusted = rows.adjustments != nullptr && rows.adjustments[row].any();
  const float* logits = element(adjusted ? rows.adjusted : rows.logits, row, rows.vocabulary);

  // The k best tokens lie in the k slices with the best tops, and are no worse than those tops.
  uint32_t floor = 0;
  if (thread() == 0) space.masses[0] = space.masses[1] = space.live_count = 0;
  sync_block();
  if (sampler.top_k > 0) {
    floor = find_cut(sampler.top_k, space.cuts[0], [&](auto&& visit) {
              for (int i = thread(); i < rows.slice_count(); i += threads())
                visit(order_key(slices[i].top), 1);
            }).key;
  }
  auto* live = reinterpret_cast<int*>(shared_bytes() + Pick::kSharedBytes);
  for (int i = thread(); i < rows.slice_count(); i += threads()) {
    if (order_key(slices[i].top) >= floor) live[atomic_add(&space.live_count, 1)] = i;
  }
  sync_block();
  const int candidates = static_cast<int>(space.live_count) * Slice::kTokens;
  const auto for_each_kept = [&](auto&& visit) {
    constexpr int kAtOnce = 10;
    for (int first = thread(); first < candidates; first += kAtOnce * threads()) {
      Token tokens[kAtOnce];
      float values[kAtOnce];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        const int i = first + j * threads();
        tokens[j] = i < candidates ? live[i / Slice::kTokens] * Slice::kTokens + i % Slice::kTokens
                                   : rows.emittable;
        values[j] = tokens[j] < rows.emittable ? logits[tokens[j]] : 0;
      }
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        if (tokens[j] < rows.emittable && order_key(values[j]) >= floor)
          visit(tokens[j], values[j]);
      }
    }
  };
  const auto scaled = [&](float z) { return (z - top) / sampler.temperature; };

  if (sampler.top_k > 0) {
    floor = greater(floor, find_cut(sampler.top_k, space.cuts[1], [&](auto&& visit) {
                             for_each_kept([&](Token, float z) { visit(order_key(z), 1); });
                           }).key);
  }
  if (sampler.top_p < 1) {
    // Sums of p are taken in fixed point, so that their order does not matter.
    uint64_t own = 0;
    for_each_kept(
        [&](Token, float z) { own += static_cast<uint32_t>(rintf(expf(scaled(z)) * 0x1p30F)); });
    if (own != 0) {
      atomic_add(&space.masses[0], static_cast<uint32_t>(own >> 20));
      atomic_add(&space.masses[1], static_cast<uint32_t>(own & 0xFFFFF));
    }
    sync_block();
    const float unit =
        0x1p61F / static_cast<float>((uint64_t{space.masses[0]} << 20) + space.masses[1]);
    const uint32_t target = greater(static_cast<uint32_t>(ceilf(sampler.top_p * 0x1p31F)), 1U);
    floor = greater(floor, find_cut(target, space.cuts[2], [&](auto&& visit) {
                             for_each_kept([&](Token, float z) {
                               visit(order_key(z),
                                     static_cast<uint32_t>(rintf(expf(scaled(z)) * unit)));
                             });
                           }).key);
  }

  Best best;
  for_each_kept([&](Token token, float z) {
    if (expf(scaled(z)) >= sampler.min_p)
      best.offer(scaled(z) + gumbel_noise(sampler.seed, position, token), token);
  });
  return best.over_block(space.bests[1]).token;
}

}  // namespace

LODE_KERNEL(Summarise, Summarise::kWarps* kLanes, 1) {
  constexpr int kOwn = Slice::kTokens / kLanes;
  await_inputs(args.stage);
  const LogitRows& rows = args.rows;
  const int row = block().y;
  const int slice = block().x * warps() + warp();
  const auto token_of = [&](int i) { return slice * Slice::kTokens + i * kLanes + lane(); };
  const float* logits = element(rows.logits, row, rows.vocabulary);
  const AdjustmentList list =
      rows.adjustments != nullptr ? rows.adjustments[row] : AdjustmentList{};

  float values[kOwn];
  const auto read = [&](const float* from) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      values[i] = token_of(i) < rows.emittable ? from[token_of(i)] : -kInfinity;
  };
  read(logits);
  if (list.mask != nullptr) {
    // A word covers one token of each lane. The warp fetches its words in one read over the bus.
    const int word = slice * kOwn + lane();
    const uint32_t own = lane() < kOwn && word * kLanes < rows.emittable ? list.mask[word] : 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if ((shuffle(own, i) >> lane() & 1) == 0) values[i] = -kInfinity;
    }
  }
  if (list.any()) {
    float* adjusted = element(rows.adjusted, row, rows.vocabulary);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (token_of(i) < rows.emittable) adjusted[token_of(i)] = values[i];
    }
    sync_block();
    for (int i = thread(); i < list.count; i += threads()) {
      const Adjustment adjust = list.entries[i];
      if (adjust.token < rows.emittable && adjust.token / (warps() * Slice::kTokens) == block().x) {
        adjusted[adjust.token] = adjust(adjusted[adjust.token]);
      }
    }
    sync_block();
    read(adjusted);
  }

  Best best;
#pragma unroll
  for (int i = 0; i < kOwn; ++i)
    best.offer(values[i] < kInfinity ? values[i] : kInfinity, token_of(i));
  best = best.over_warp();
  const float top = key_value(best.key);
  float total = 0;
#pragma unroll
  for (const float value : values) total += value > -kInfinity ? expf(value - top) : 0;
  total = lane_sum(total);
  if (lane() == 0 && slice < rows.slice_count()) {
    *element(rows.slices, row, rows.slice_count(), slice) = {top, best.token, total};
  }
}

LODE_KERNEL(Pick, Pick::kThreads, 1) {
  await_inputs(args.stage);
  auto& space = shared_as<PickSpace>();
  const LogitRows& logits = args.logits;
  const int index = block().x;
  const Slice* slices = element(logits.slices, index, logits.slice_count());
  Row row = args.rows[index];
  const SpanEntry span = args.spans[row.span];
  const bool proposes = args.picks == nullptr;

  Best best;
#pragma unroll 2
  for (int i = thread(); i < logits.slice_count(); i += threads())
    best.offer(slices[i].top, slices[i].best);
  best = best.over_block(space.bests[0]);
  const float top = key_value(best.key);
  Token token = fabsf(top) < kInfinity ? best.token : kNoToken;
  if (token != kNoToken && span.sampler.temperature > 0) {
    token = draw(logits, span.sampler, row.position + (proposes ? 2 : 1), top, space);
  }

  float total = 0;
  if (proposes) {
    for (int i = thread(); i < logits.slice_count(); i += threads())
      total += slices[i].total * expf(slices[i].top - top);
    total = block_sum(total, space.totals);
  }
  if (thread() != 0) return;
  if (proposes) {
    const float share =
        token == kNoToken
            ? 0
            : expf(*element(logits.logits, index, logits.vocabulary, token) - top) / total;
    args.proposals[index * kMaxWindow] = {token, share};
    row.before = row.after = 0;
    ++row.position;
    ++row.place;
  } else {
    args.picks[index] = token;
  }
  row.next = greater(token, 0);
  args.rows[index] = row;
  if (args.pass_rows != nullptr) args.pass_rows[span.first_row + span.count - 1].next = row.next;
}

}  // namespace lode::gpu
