#include "gpu/hand_over.hpp"

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "gpu/kernels/rows.hpp"

namespace lode::gpu {
namespace {

/// A block of PullExperts reads about this much at a time.
constexpr int kPieceBytes = 16 << 10;
/// Asking the driver about the card would delay an answer, so it waits for so many looks at a
/// signal.
constexpr int kLooksPerQuery = 1 << 14;

/// Enough blocks to fill the link, which leave most of the card to the pass.
int blocks_aside(const Card& card) { return std::max(card.multiprocessors / 4, 12); }

int helped_rows(const Capacity& capacity) {
  return std::max(capacity.slots * kMaxWindow, std::min(capacity.rows, kMostHelpedRows));
}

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
      aside(arena.take<Mailbox>(1)),
      experts(arena.take<int32_t>(capacity.rows, shape.experts.used)),
      input(arena.take<CodeGroup>(helped_rows(capacity), shape.width / kGroup)),
      results(arena.take<float>(helped_rows(capacity), shape.experts.used, shape.width)) {}

HandOver::HandOver(Driver& driver, const Shape& shape, const Capacity& capacity,
                   const Memory& memory, const WeightStore& store, ExpertSupply& supply)
    : driver_(driver),
      shape_(shape),
      capacity_(capacity),
      memory_(memory),
      store_(store),
      supply_(supply),
      allocation_(driver.allocate_host(measure<Exchange>(shape, capacity))),
      exchange_(lay_out<Exchange>(allocation_.get(), shape, capacity)),
      end_(capacity.expert_bytes + capacity.lent_bytes) {
  if (supply.layers().size() + kMaxWindow >= Mailbox::kMostTurns)
    reject("{} layers of experts are too many to offload", supply.layers().size());
  clear_inbox();
  for (int layer = 0; layer < std::ssize(supply.layers()); ++layer) {
    attend([&] {
      post(turn(1), {.fetches = supply.seed(layer)});
      Queue queue;
      queue_pull(queue, turn(1), layer, 0, driver.card().multiprocessors);
      driver.launch(queue.launches());
    });
  }
}

void HandOver::borrow_start(size_t bytes) { confine(bytes, end_); }

void HandOver::borrow_end(size_t bytes) {
  const size_t lent = capacity_.lent_bytes - std::min(bytes, capacity_.lent_bytes);
  confine(first_, capacity_.expert_bytes + lent);
}

void HandOver::confine(size_t first, size_t end) {
  if (first == first_ && end == end_) return;
  await_aside();
  first_ = first;
  end_ = end;
  supply_.confine(first, end);
}

void HandOver::clear_inbox() {
  const std::vector<Inbox> empty(2);
  driver_.upload(memory_.inbox, empty.data(), std::span(empty).size_bytes());
}

Turn HandOver::turn(size_t number) const {
  return {exchange_.mailbox, memory_.inbox, static_cast<int>(number)};
}

void HandOver::queue_fetch(const Pass& pass, int layer) const {
  const Turn own = turn(pass.queue.questions().size() + 1);
  const int helped = is_helped(pass.path, pass.rows) ? pass.rows : 0;
  pass.queue.add(Ask{.stage = {},
                     .turn = own,
                     .choices = memory_.choices,
                     .rows = pass.rows,
                     .used = shape_.experts.used,
                     .experts = exchange_.experts,
                     .input = reinterpret_cast<const Words4*>(pass.values.x.codes),
                     .host_input = reinterpret_cast<Words4*>(exchange_.input),
                     .input_chunks = helped * pass.values.x.groups *
                                     static_cast<int>(sizeof(CodeGroup) / kChunk)},
                 {"placing experts", {}, Ask::kThreads});
  pass.queue.add_question(layer, pass.path, pass.rows);
  queue_pull(pass.queue, own, layer, helped, pass.card.multiprocessors);
}

void HandOver::queue_pull(Queue& queue, const Turn& turn, int layer, int rows, int blocks) const {
  Receive receive = {.stage = {},
                     .turn = turn,
                     .offsets = {},
                     .choices = memory_.choices,
                     .rows = rows,
                     .used = shape_.experts.used,
                     .host_results = exchange_.results,
                     .width = shape_.width};
  PullExperts pull = {.stage = {}, .inbox = turn.inbox, .parts = {}, .pieces = 0};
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
  queue.add(pull, {"pulling experts", {blocks}, PullExperts::kThreads, piece_bytes});
}

void HandOver::queue_collect(const Pass& pass, float* products) const {
  if (!is_helped(pass.path, pass.rows)) return;
  pass.queue.add(Collect{{}, turn(pass.queue.questions().size())},
                 {"awaiting the CPU", {}, kLanes});
  pass.queue.note_collection();
  if (products == nullptr) return;
  const int used = shape_.experts.used;
  pass.queue.add(Deliver{{}, memory_.choices, products, shape_.width},
                 {"the CPU's results", {used, pass.rows}, Deliver::kThreads});
}

void HandOver::move(int layer, std::span<const ExpertMove> moves) {
  constexpr int kThreads = 256;
  int chunks = 0;
  for (const MatrixStack& stack : stacks(layer))
    chunks += static_cast<int>(WeightStore::bytes_for(stack.first, Use::kProduct) / kChunk);
  const auto slot = [&](size_t at) { return reinterpret_cast<Words4*>(memory_.expert_slots + at); };
  Queue queue;
  for (const auto& [from, to] : moves) {
    queue.add(Fetch{{}, slot(from), slot(to), chunks},
              {"keeping experts", {ceil_div(chunks, kThreads)}, kThreads});
  }
  driver_.launch(queue.launches());
}

void HandOver::pull_aside(int layer, std::span<const ExpertFetch> fetches) {
  if (fetches.empty()) return;
  const Turn own = {exchange_.aside, memory_.inbox + 1, 1};
  post(own, {.fetches = fetches});
  Queue queue;
  queue_pull(queue, own, layer, 0, blocks_aside(driver_.card()));
  pulls_aside_ = true;
  driver_.launch_aside(queue.launches());
}

void HandOver::await_aside() {
  if (std::exchange(pulls_aside_, false)) driver_.synchronise_aside();
}

/// Runs `body`, which launches kernels and answers them, and waits for their end.
template <class Body>
void HandOver::attend(Body&& body) {
  Mailbox& mailbox = *exchange_.mailbox;
  for (Signal* signal : {&mailbox.asked, &mailbox.placed, &mailbox.computed}) raise(*signal, 0);
  pulled_.clear();
  try {
    body();
    driver_.synchronise();
    if (look_at(mailbox.asked) == Signal::kGaveUp) fail_late();
    observe_link();
  } catch (...) {
    for (Signal* signal : {&mailbox.placed, &mailbox.computed}) raise(*signal, Signal::kGaveUp);
    await_aside();
    supply_.forget();
    clear_inbox();
    driver_.synchronise();
    throw;
  }
}

void HandOver::run(const std::function<void()>& launch, std::span<const Question> questions) {
  await_aside();
  attend([&] {
    launch();
    for (int turn = 1; const Question& question : questions) {
      if (answer(turn, question, {}).computes) compute(question);
      raise(exchange_.mailbox->computed, Signal::of(turn++));
    }
  });
}

void HandOver::run(std::span<const Launch> launches, std::span<const Question> questions,
                   const SweepStep& step) {
  size_t launched = 0;
  const auto launch_up_to = [&](size_t end) {
    driver_.launch(launches.subspan(launched, end - launched));
    launched = end;
  };
  attend([&] {
    // The card need not wait for the CPU, since what takes its results is launched after them.
    raise(exchange_.mailbox->computed, Signal::of(Mailbox::kMostTurns));
    Placement placement;
    for (int turn = 1; const Question& question : questions) {
      launch_up_to(question.launches);
      placement = answer(turn++, question, step);
      if (!placement.computes) continue;
      launch_up_to(question.collected);
      compute(question);
    }
    launch_up_to(launches.size());
    if (!step || questions.empty()) return;

    const int layer = questions.front().layer;
    move(layer, placement.moves);
    if (!placement.fetches.empty()) driver_.synchronise();
    pull_aside(layer + 1, supply_.fetch_ahead());
  });
}

void HandOver::await_question(int turn) {
  const auto asked = [&] {
    const uint32_t value = look_at(exchange_.mailbox->asked);
    if (value == Signal::kGaveUp) fail_late();
    return value >= Signal::of(turn);
  };
  for (int looks = 1; !asked(); ++looks) {
    relax();
    if (looks % kLooksPerQuery != 0) continue;
    if (driver_.idle() && !asked())
      fail("the GPU ended its pass without asking for its experts: restart Lode");
    std::this_thread::yield();
  }
}

Placement HandOver::answer(int number, const Question& question, const SweepStep& step) {
  supply_.expect(question.layer, question.path);
  await_question(number);
  await_aside();
  const size_t choices = static_cast<size_t>(question.rows) * shape_.experts.used;
  const Placement placement =
      supply_.place(question.layer, question.path, {exchange_.experts, choices}, step);
  post(turn(number), placement);

  if (step || !is_helped(question.path, question.rows)) return placement;
  size_t expert_bytes = 0;
  for (const MatrixStack& stack : stacks(question.layer)) expert_bytes += stack.first.bytes();
  pulled_.push_back(placement.fetches.size() * expert_bytes);
  return placement;
}

void HandOver::post(const Turn& turn, const Placement& placement) {
  Site* site = turn.mailbox->sites;
  for (const auto& [from, slot, expert] : placement.fetches) {
    *site = {{}, memory_.expert_slots + slot, expert, Whereabouts::kArriving};
    for (int m = 0; m < 3; ++m) site->from[m] = reinterpret_cast<const uint8_t*>(from[m]);
    ++site;
  }
  for (const auto& [slot, expert] : placement.held)
    *site++ = {{}, memory_.expert_slots + slot, expert, Whereabouts::kHeld};
  raise(turn.mailbox->placed, Signal::of(turn.number, static_cast<int>(site - turn.mailbox->sites),
                                         static_cast<int>(placement.fetches.size())));
}

void HandOver::compute(const Question& question) {
  const size_t groups = static_cast<size_t>(question.rows) * shape_.width / kGroup;
  supply_.compute({exchange_.input, groups}, exchange_.results);
}

void HandOver::observe_link() {
  size_t bytes = 0;
  uint64_t nanoseconds = 0;
  for (size_t i = 0; i < pulled_.size(); ++i) {
    bytes += pulled_[i];
    if (pulled_[i] != 0) nanoseconds += exchange_.mailbox->busy[i + 1];
  }
  if (bytes != 0) supply_.observe_link(bytes, 1e-9 * static_cast<double>(nanoseconds));
}

}  // namespace lode::gpu
