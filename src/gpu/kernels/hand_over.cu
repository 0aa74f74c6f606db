#include "gpu/kernels/basics.cuh"
#include "gpu/kernels/hand_over.hpp"

namespace lode::gpu {
namespace {

/// Returns the signal's value once the host has reached this turn, or else Signal::kGaveUp.
LODE_DEVICE uint32_t await_host(const Turn& turn, const Signal& signal) {
  const uint64_t deadline = nanoseconds() + Turn::kPatience;
  for (bool waits = !turn.inbox->gave_up; waits; waits = nanoseconds() < deadline) {
    const uint32_t value = acquire_from_host(&signal.value);
    if (value == Signal::kGaveUp) break;
    if (value >= Signal::of(turn.number)) return value;
  }
  turn.inbox->gave_up = true;
  release_to_host(&turn.mailbox->asked.value, Signal::kGaveUp);
  return Signal::kGaveUp;
}

}  // namespace

LODE_KERNEL(Ask, Ask::kThreads, 1) {
#pragma unroll 4
  for (int i = thread(); i < args.input_chunks; i += threads())
    args.host_input[i] = load_fresh(args.input + i);
  await_inputs(args.stage);
  const bool gave_up = args.turn.inbox->gave_up;
#pragma unroll 8
  for (int i = thread(); i < args.rows * args.used; i += threads())
    args.experts[i] = args.choices[i + i / args.used].expert;
  sync_block();
  if (thread() == 0 && !gave_up)
    release_to_host(&args.turn.mailbox->asked.value, Signal::of(args.turn.number));
}

LODE_KERNEL(Receive, Receive::kThreads, 1) {
  auto& shared = shared_as<Receive::Shared>();
  Inbox& inbox = *args.turn.inbox;
  shared.whereabouts[thread()] = Whereabouts::kHost;
  await_inputs(args.stage);
  if (thread() == 0) {
    const uint32_t placed = await_host(args.turn, args.turn.mailbox->placed);
    shared.placed = placed != Signal::kGaveUp ? placed : 0;
    inbox.arriving = Signal::arriving(shared.placed);
    inbox.received_at = nanoseconds();
  }
  sync_block();

  if (thread() < Signal::sites(shared.placed)) {
    const Site site = read_pack(&args.turn.mailbox->sites[thread()], load_from_host);
    inbox.sites[thread()] = site;
    shared.whereabouts[site.expert] = site.whereabouts;
#pragma unroll
    for (int m = 0; m < 3; ++m) inbox.addresses[m][site.expert] = site.slot + args.offsets[m];
  }
  sync_block();

  for (int i = thread(); i < args.rows * args.used; i += threads()) {
    Choice& choice = args.choices[i + i / args.used];
    const int expert = choice.expert;
    const Whereabouts whereabouts = shared.whereabouts[expert];
    choice.whereabouts = whereabouts;
    choice.gate = inbox.addresses[0][expert];
    choice.up = inbox.addresses[1][expert];
    choice.down = whereabouts == Whereabouts::kHost
                      ? reinterpret_cast<const uint8_t*>(element(args.host_results, i, args.width))
                      : inbox.addresses[2][expert];
  }
}

LODE_KERNEL(Collect, kLanes, 1) {
  await_inputs(args.stage);
  if (thread() != 0) return;
  const Turn& turn = args.turn;
  turn.mailbox->busy[turn.number] = nanoseconds() - turn.inbox->received_at;
  await_host(turn, turn.mailbox->computed);
}

LODE_KERNEL(Deliver, Deliver::kThreads, 4) {
  await_inputs(args.stage);
  const int used = blocks().x;
  const Choice& choice = args.choices[block().y * (used + 1) + block().x];
  if (choice.whereabouts != Whereabouts::kHost) return;
  const auto* from = reinterpret_cast<const Words4*>(choice.down);
  auto* to =
      reinterpret_cast<Words4*>(element(args.products, block().y * used + block().x, args.width));
  for (int i = thread(); i < args.width / 4; i += threads()) to[i] = load_from_host(from + i);
}

}  // namespace lode::gpu
