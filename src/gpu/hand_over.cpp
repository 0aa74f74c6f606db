#include "gpu/hand_over.hpp"

#include <algorithm>
#include <atomic>
#include <bitset>
#include <thread>

#include "base/error.hpp"

namespace lode::gpu {
namespace {

/// A block of PullExperts reads about this much at a time.
constexpr int kPieceBytes = 16 << 10;
/// Asking the driver about the card takes as long as several looks at a signal.
constexpr int kLooksPerQuery = 1024;

void raise(Signal& signal, uint32_t value) {
  std::atomic_ref(signal.value).store(value, std::memory_order_release);
}

uint32_t look_at(Signal& signal) {
  return std::atomic_ref(signal.value).load(std::memory_order_acquire);
}

[[noreturn]] void fail_late() {
  fail(
      "the GPU waited {:g} s for experts from the host, and gave up: close programs that load the "
      "CPU or the disk, or give Lode more RAM",
      1e-9 * Turn::kPatience);
}

}  // namespace

HandOver::Exchange::Exchange(Arena& arena, const Shape& shape, const Capacity& capacity)
    : mailbox(arena.take<Mailbox>(1)),
      experts(arena.take<int32_t>(capacity.rows, shape.experts.used)),
      input(arena.take<CodeGroup>(capacity.slots * kMaxWindow, shape.width / kGroup)),
      results(arena.take<float>(capacity.slots * kMaxWindow, shape.experts.used, shape.width)) {}

HandOver::HandOver(Driver& driver, const Shape& shape, const Capacity& capacity,
                   const Memory& memory, const WeightStore& store, ExpertSupply& supply)
    : driver_(driver),
      shape_(shape),
      memory_(memory),
      store_(store),
      supply_(supply),
      allocation_(driver.allocate_host(measure<Exchange>(shape, capacity))),
      exchange_(lay_out<Exchange>(allocation_.get(), shape, capacity)) {
  if (supply.layers().size() + kMaxWindow >= Mailbox::kMostTurns)
    reject("{} layers of experts are too many to offload", supply.layers().size());
  clear_inbox();
  for (int layer = 0; layer < std::ssize(supply.layers()); ++layer) {
    attend([&] {
      post(1, {.slots = {}, .fetches = supply.seed(layer)}, {});
      Queue queue;
      queue_pull(queue, turn(1), layer, 0);
      driver.launch(queue.launches());
    });
  }
}

void HandOver::clear_inbox() {
  const auto empty = std::make_unique<Inbox>();
  driver_.upload(memory_.inbox, empty.get(), sizeof(Inbox));
}

Turn HandOver::turn(size_t number) const {
  return {exchange_.mailbox, memory_.inbox, static_cast<int>(number)};
}

void HandOver::queue_fetch(const Pass& pass, int layer) const {
  const Turn own = turn(pass.queue.questions().size() + 1);
  const int decoded = pass.decodes() ? pass.rows : 0;
  pass.queue.add(Ask{.stage = {},
                     .turn = own,
                     .choices = memory_.choices,
                     .rows = pass.rows,
                     .used = shape_.experts.used,
                     .experts = exchange_.experts,
                     .input = reinterpret_cast<const Words4*>(pass.values.x.codes),
                     .host_input = reinterpret_cast<Words4*>(exchange_.input),
                     .input_chunks = decoded * pass.values.x.groups *
                                     static_cast<int>(sizeof(CodeGroup) / kChunk)},
                 {"placing experts", {}, Ask::kThreads});
  pass.queue.add_question(layer, pass.path, pass.rows);
  queue_pull(pass.queue, own, layer, decoded);
}

void HandOver::queue_pull(Queue& queue, const Turn& turn, int layer, int rows) const {
  Receive receive = {.stage = {},
                     .turn = turn,
                     .offsets = {},
                     .choices = memory_.choices,
                     .rows = rows,
                     .used = shape_.experts.used,
                     .host_results = exchange_.results,
                     .width = shape_.width};
  PullExperts pull = {.stage = {}, .inbox = memory_.inbox, .parts = {}, .pieces = 0};
  size_t offset = 0;
  size_t piece_bytes = 0;
  for (int m = 0; const MatrixStack& stack : supply_.layers()[layer]) {
    const Matrix& matrix = stack.first;
    const size_t tile_bytes = kTileRows * matrix.row_bytes();
    const int tiles = std::max(static_cast<int>(kPieceBytes / tile_bytes), 1);
    receive.offsets[m] = offset;
    pull.parts[m++] = {store_.table(matrix), store_.describe(matrix), tiles, pull.pieces};
    offset += WeightStore::bytes_for(matrix, Use::kProduct);
    piece_bytes = std::max(piece_bytes, tiles * tile_bytes);
    pull.pieces += ceil_div(matrix.rows, tiles * kTileRows);
  }
  queue.add(receive, {"placing experts", {}, Receive::kThreads, sizeof(Receive::Shared)});
  queue.add(
      pull,
      {"pulling experts", {driver_.card().multiprocessors}, PullExperts::kThreads, piece_bytes});
}

void HandOver::queue_collect(const Pass& pass) const {
  pass.queue.add(Collect{{}, turn(pass.queue.questions().size())},
                 {"awaiting the CPU", {}, kLanes});
}

/// Runs `body`, which launches kernels and answers them, and waits for their end.
template <class Body>
void HandOver::attend(Body&& body) {
  Mailbox& mailbox = *exchange_.mailbox;
  for (Signal* signal : {&mailbox.asked, &mailbox.placed, &mailbox.computed}) raise(*signal, 0);
  try {
    body();
    driver_.synchronise();
    if (look_at(mailbox.asked) == Signal::kGaveUp) fail_late();
  } catch (...) {
    for (Signal* signal : {&mailbox.placed, &mailbox.computed}) raise(*signal, Signal::kGaveUp);
    supply_.forget();
    clear_inbox();
    driver_.synchronise();
    throw;
  }
}

void HandOver::run(Graph& graph, std::span<const Question> questions) {
  pulled_.clear();
  attend([&] {
    graph.launch();
    for (int turn = 1; const Question& question : questions)
      pulled_.push_back(answer(turn++, question));
  });

  size_t bytes = 0;
  uint64_t nanoseconds = 0;
  for (size_t i = 0; i < pulled_.size(); ++i) {
    bytes += pulled_[i];
    if (pulled_[i] != 0) nanoseconds += exchange_.mailbox->busy[i + 1];
  }
  if (bytes != 0) supply_.observe_link(bytes, 1e-9 * static_cast<double>(nanoseconds));
}

void HandOver::run(std::span<const Launch> launches, std::span<const Question> questions) {
  attend([&] {
    size_t launched = 0;
    for (int turn = 1; const Question& question : questions) {
      driver_.launch(launches.subspan(launched, question.launches - launched));
      launched = question.launches;
      answer(turn++, question);
    }
    driver_.launch(launches.subspan(launched));
  });
}

void HandOver::await_question(int turn) {
  const auto asked = [&] {
    const uint32_t value = look_at(exchange_.mailbox->asked);
    if (value == Signal::kGaveUp) fail_late();
    return value >= Signal::of(turn);
  };
  for (int looks = 1; !asked(); ++looks) {
    if (looks % kLooksPerQuery == 0 && driver_.idle() && !asked())
      fail("the GPU ended its pass without asking for its experts: restart Lode");
    std::this_thread::yield();
  }
}

size_t HandOver::answer(int turn, const Question& question) {
  await_question(turn);
  const size_t rows = question.rows;
  const std::span<const int32_t> choices(exchange_.experts, rows * shape_.experts.used);
  const Placement placement = supply_.place(question.layer, question.path, choices);
  if (post(turn, placement, choices))
    supply_.compute({exchange_.input, rows * shape_.width / kGroup}, exchange_.results);
  raise(exchange_.mailbox->computed, Signal::of(turn));

  size_t expert_bytes = 0;
  for (const MatrixStack& stack : supply_.layers()[question.layer])
    expert_bytes += stack.first.bytes();
  return placement.fetches.size() * expert_bytes;
}

bool HandOver::post(int turn, const Placement& placement, std::span<const int32_t> choices) {
  Site* sites = exchange_.mailbox->sites;
  int count = 0;
  std::bitset<Route::kMaxExperts> listed;
  const auto list = [&](int expert, size_t slot, Whereabouts whereabouts) -> Site& {
    listed.set(expert);
    return sites[count++] = {{}, memory_.expert_slots + slot, expert, whereabouts};
  };
  for (const ExpertFetch& fetch : placement.fetches) {
    Site& site = list(fetch.expert, fetch.slot, Whereabouts::kArriving);
    for (int m = 0; m < 3; ++m) site.from[m] = reinterpret_cast<const uint8_t*>(fetch.from[m]);
  }

  bool computes = false;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (placement.slots[i] == Placement::kHost) {
      computes = true;
    } else if (!listed[choices[i]]) {
      list(choices[i], placement.slots[i], Whereabouts::kHeld);
    }
  }
  raise(exchange_.mailbox->placed,
        Signal::of(turn, count, static_cast<int>(placement.fetches.size())));
  return computes;
}

}  // namespace lode::gpu
