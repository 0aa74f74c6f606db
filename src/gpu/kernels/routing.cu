#include "gpu/kernels/experts.hpp"
#include "gpu/kernels/ranking.cuh"

namespace lode::gpu {

LODE_KERNEL(Route, Route::kMaxExperts, 2) {
  constexpr int kWarps = Route::kMaxExperts / kLanes;
  auto& shared = shared_as<Route::Shared>();
  const int expert = lesser(thread(), args.experts - 1);
  Choice choice = {args.gates[expert],           args.ups[expert],  args.downs[expert], 0,
                   static_cast<int16_t>(expert), Whereabouts::kHeld};
  Choice* choices = pinned(element(args.choices, block().x, args.used + 1));
  const float* logits = pinned(element(args.logits, block().x, args.experts + 1));
  shared.candidates[thread()] = 0;
  if (thread() <= Route::kMaxUsed) shared.shares[thread()] = 0;
  if (thread() < kWarps && thread() >= warps()) shared.warp_tops[thread()] = 0;
  if (thread() == 0) shared.count = 0;
  await_inputs(args.stage);

  // No expert has key 0, so even a row of NaN is routed somewhere.
  const auto logit_of = [&](int index) {
    return sum_parts<Route::kMaxSlices>(logits + index, blocks().x * (args.experts + 1),
                                        args.slices);
  };
  const float logit = logit_of(expert);
  const float shared_logit = logit_of(args.experts);
  const uint32_t key = thread() < args.experts ? greater(order_key(logit), 1U) : 0;
  const uint32_t warp_top = warp_max(key);
  if (lane() == 0) shared.warp_tops[warp()] = warp_top;
  sync_block();

  // Only a few experts beside the k best reach the k-th best of the warps' tops.
  const uint32_t top = shared.warp_tops[lane() % kWarps];
  int no_worse = 0;
#pragma unroll
  for (const uint32_t other : shared.warp_tops) no_worse += other >= top ? 1 : 0;
  const bool candidate = key >= greater(warp_max(no_worse >= args.used ? top : 0), 1U);
  const float share = quick_exp(logit - key_value(warp_max(top)));
  const uint64_t place = uint64_t{key} << 32 | static_cast<uint32_t>(~expert);
  if (candidate) shared.candidates[atomic_add(&shared.count, 1)] = place;
  sync_block();

  int rank = 0;
  for (uint32_t first = 0; candidate && first < shared.count; first += 8) {
#pragma unroll
    for (int i = 0; i < 8; ++i) rank += shared.candidates[first + i] > place ? 1 : 0;
  }
  const bool chosen = candidate && rank < args.used;
  if (chosen) shared.shares[rank] = share;
  if (thread() == 0) choices[args.used].weight = sigmoid(shared_logit);
  sync_block();

  if (!chosen) return;
  Floats4 totals = {};
#pragma unroll
  for (int i = 0; i <= Route::kMaxUsed; ++i) totals[i % 4] += shared.shares[i];
  choice.weight = share * quick_reciprocal((totals[0] + totals[1]) + (totals[2] + totals[3]));
  choices[rank] = choice;
}

LODE_KERNEL(GroupChoices, GroupChoices::kThreads, 1) {
  static_assert(GroupChoices::kThreads >= Route::kMaxExperts);
  struct Shared {
    uint32_t places[GroupChoices::kThreads];
    uint32_t partials[2][kLanes];
  };
  auto& shared = shared_as<Shared>();
  await_inputs(args.stage);
  const auto for_each_choice = [&](auto&& visit) {
#pragma unroll 4
    for (int i = thread(); i < args.rows * args.used; i += threads()) {
      const Choice& choice = args.choices[i + i / args.used];
      if (choice.whereabouts != Whereabouts::kHost) visit(i, choice.expert);
    }
  };

  shared.places[thread()] = 0;
  for (int job = thread(); job < args.job_count; job += threads()) args.jobs[job] = {};
  sync_block();
  for_each_choice([&](int, int expert) { atomic_add(&shared.places[expert], 1); });
  sync_block();

  const int count = static_cast<int>(shared.places[thread()]);
  const int first = static_cast<int>(sum_before(count, shared.partials[0]));
  uint32_t job = sum_before(ceil_div(count, Multiply::kInputs), shared.partials[1]);
  for (int done = 0; done < count; done += Multiply::kInputs) {
    args.jobs[job++] = {thread(), first + done, lesser(count - done, Multiply::kInputs)};
  }
  shared.places[thread()] = first;
  sync_block();
  // The order within an expert varies from run to run. No row's result depends on it.
  for_each_choice(
      [&](int i, int expert) { args.order[atomic_add(&shared.places[expert], 1)] = i; });
}

LODE_KERNEL(Activate, 1024, 1) {
  await_inputs(args.stage);
  const int column = block().y * threads() + thread();
  if (column >= args.width) return;
  const float* gate = element(args.products, block().x, 2 * args.width, column);
  store_input(args.out, block().x, column, gated(gate[0], gate[args.width]));
}

LODE_KERNEL(Combine, 256, 4) {
  await_inputs(args.stage);
  const Deposit& to = args.deposit;
  const int row = block().y;
  const int column = 4 * (block().x * threads() + thread());
  if (column >= to.width) return;
  float* residual = element(to.residual, row * to.streams, to.width, column);
  Floats4 streams[kMaxStreams] = {};
#pragma unroll
  for (int c = 0; c < kMaxStreams; ++c) {
    if (c < to.streams) streams[c] = load<Floats4>(residual + c * to.width);
  }
  const auto add = [](Floats4& sums, float weight, const Floats4& values) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = fmaf(weight, values[i], sums[i]);
  };

  float* branch = element(to.branch, row, to.width, column);
  auto y = load<Floats4>(branch);
  if (args.choices != nullptr) {
    const Choice* choices = element(args.choices, row, args.used + 1);
#pragma unroll
    for (float& value : y.values) value *= choices[args.used].weight;
#pragma unroll 5
    for (int i = 0; i < args.used; ++i) {
      const float* routed = element(args.routed, row * args.used + i, to.width, column);
      add(y, choices[i].weight, load_once(reinterpret_cast<const Floats4*>(routed)));
    }
    store(branch, y);
  }
  const Floats4 gains =
      to.gains != nullptr ? load<Floats4>(to.gains + row * kMaxStreams) : Floats4{{1, 1, 1, 1}};
#pragma unroll
  for (int c = 0; c < kMaxStreams; ++c) {
    add(streams[c], gains[c], y);
    if (c < to.streams) store(residual + c * to.width, streams[c]);
  }
}

}  // namespace lode::gpu
