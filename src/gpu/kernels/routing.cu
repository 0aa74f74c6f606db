#include "gpu/kernels/experts.hpp"
#include "gpu/kernels/ranking.cuh"

namespace lode::gpu {

LODE_KERNEL(Route, 256, 1) {
  begin(args.stage);
  const int row = block().x * warps() + warp();
  if (row >= args.rows) return;
  const float* logits = element(args.logits, row, args.experts + 1);

  // Key 0 marks an expert that is taken or absent. No logit gets it, so a NaN still routes.
  constexpr int kOwn = Route::kMaxExperts / kLanes;
  uint32_t keys[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const int expert = i * kLanes + lane();
    keys[i] = expert < args.experts ? greater(order_key(logits[expert]), 1U) : 0;
  }
  const float shared_logit = logits[args.experts];

  uint32_t own_key = 0;  // lane j keeps choice j
  int own_expert = 0;
  for (int rank = 0; rank < args.used; ++rank) {
    uint32_t best[kOwn];
    int place[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      best[i] = keys[i];
      place[i] = i;
    }
#pragma unroll
    for (int step = 1; step < kOwn; step *= 2) {
#pragma unroll
      for (int i = 0; i < kOwn; i += 2 * step) {
        if (best[i + step] > best[i]) place[i] = place[i + step];
        best[i] = greater(best[i], best[i + step]);
      }
    }
    const uint32_t key = warp_max(best[0]);
    const int expert =
        static_cast<int>(~warp_max(best[0] == key ? ~(place[0] * kLanes + lane()) : 0U));
#pragma unroll
    for (int i = 0; i < kOwn; ++i) keys[i] = expert - lane() == i * kLanes ? 0 : keys[i];
    if (lane() == rank) {
      own_key = key;
      own_expert = expert;
    }
  }

  Choice choice = {args.gates[own_expert], args.ups[own_expert], args.downs[own_expert], 0,
                   own_expert};
  const float logit = key_value(own_key);
  const float top = shuffle(logit, 0);
  const float share = lane() < args.used ? expf(logit - top) : 0;
  const float total = lane_sum(share);
  choice.weight = lane() < args.used ? share / total : sigmoid(shared_logit);
  if (lane() <= args.used) *element(args.choices, row, args.used + 1, lane()) = choice;
}

LODE_KERNEL(GroupChoices, GroupChoices::kThreads, 1) {
  static_assert(GroupChoices::kThreads >= Route::kMaxExperts);
  struct Shared {
    uint32_t places[GroupChoices::kThreads];
    uint32_t partials[2][kLanes];
  };
  auto& shared = shared_as<Shared>();
  begin(args.stage);
  const auto for_each_choice = [&](auto&& visit) {
#pragma unroll 4
    for (int i = thread(); i < args.rows * args.used; i += threads()) {
      visit(i, args.choices[i + i / args.used].expert);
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
  begin(args.stage);
  const float* gate = element(args.products, block().x, 2 * args.width);
  for (int column = block().y * threads() + thread(); column < args.width;
       column += blocks().y * threads()) {
    store_input(args.out, block().x, column, silu(gate[column]) * gate[args.width + column]);
  }
}

LODE_KERNEL(Combine, 1024, 1) {
  begin(args.stage);
  const int width = args.deposit.width;
  const int row = block().y;
  const int column = block().x * threads() + thread();
  if (column >= width) return;
  const Depositor depositor(args.deposit, row, column, true);
  float y = *element(args.own, row, width, column);
  if (args.choices != nullptr) {
    const Choice* choices = element(args.choices, row, args.used + 1);
    y *= choices[args.used].weight;
#pragma unroll 5
    for (int i = 0; i < args.used; ++i) {
      y = fmaf(choices[i].weight, *element(args.routed, row * args.used + i, width, column), y);
    }
  }
  depositor.add(y);
}

}  // namespace lode::gpu
