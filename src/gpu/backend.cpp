#include "gpu/backend.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "gpu/batch_writer.hpp"
#include "gpu/hand_over.hpp"
#include "gpu/kernels/rows.hpp"
#include "gpu/recorder.hpp"
#include "gpu/state_map.hpp"
#include "ops/host/rope.hpp"

namespace lode::gpu {
namespace {

/// Recorded passes that are kept, and the memory that the driver takes for them and for kernels.
constexpr size_t kMostGraphs = 48;
constexpr size_t kDriverBytes = size_t{192} << 20;

/// Huge pages are pinned several times as fast as the driver's own memory.
Allocation pinned_pages(Driver& driver, size_t bytes) {
  struct Pinned {
    Pages pages;
    Allocation lease;
  };
  const auto memory = std::make_shared<Pinned>(Pages(bytes));
  memory->lease = driver.pin(memory->pages.as<std::byte>());
  return memory->lease ? Allocation(memory, memory->lease.get()) : driver.allocate_host(bytes);
}

/// What prompts borrow of the experts' slots.
struct Loan {
  Loan(Arena& arena, const Shape& shape, const Capacity& capacity, int rows, int sweep_rows)
      : residual(arena.take<float>(sweep_rows, shape.residual_width())),
        workspace(arena, shape, capacity, rows) {}

  float* residual;  // of a sweep
  Workspace workspace;
};

class GpuBackend final : public Backend {
 public:
  GpuBackend(Driver& driver, const Shape& shape, const Capacity& capacity)
      : driver_(driver),
        shape_(shape),
        capacity_(capacity),
        store_(driver),
        allocation_(driver.allocate(measure<Memory>(shape, capacity))),
        memory_(lay_out<Memory>(allocation_.get(), shape, capacity)),
        own_workspace_(static_cast<const Workspace&>(memory_)),
        writer_(driver, shape, capacity, memory_),
        picks_(driver.allocate_host(sizeof(Token) * memory_.sampled_rows)),
        proposals_(driver.allocate_host(sizeof(Proposal) * capacity.slots * kMaxWindow)),
        results_{reinterpret_cast<Token*>(picks_.get()),
                 reinterpret_cast<Proposal*>(proposals_.get())} {
    const host::Rope rope(shape.attention);
    driver.upload(memory_.frequencies, rope.frequencies().data(), rope.frequencies().size_bytes());
    if (memory_.kv.ram_bytes() > 0) far_cells_ = pinned_pages(driver, memory_.kv.ram_bytes());
    memory_.kv.keep_far_cells_at(far_cells_.get());
  }

  Matrix adopt(const Matrix& weights, Use use) override { return store_.adopt(weights, use); }
  MatrixStack adopt(const MatrixStack& weights) override { return store_.adopt(weights); }
  Vector adopt(Vector values) override { return store_.adopt(values); }

  void offload(ExpertSupply& supply) override {
    hand_over_.emplace(driver_, shape_, capacity_, memory_, store_, supply);
  }

  void run(const Batch& batch, const Program& program) override {
    store_.finish_loading();
    if (batch.sweep) enter_step(batch);
    writer_.write(batch);
    borrow_for_pages(batch.path);
    if (hand_over_) find_workspace(batch);
    if (program.key == 0 || batch.path != Path::kDecode) {
      record(batch, program);
      outcome_ = recorder_->outcome();
      return flush(batch.sweep);
    }
    Replay& replay = replay_for(batch, program);
    if (!replay.rest) {
      launch(replay.queue);
      make_graphs(replay);  // while the card works
    } else if (hand_over_) {
      hand_over_->run([&] { replay.launch(); }, replay.queue.questions());
    } else {
      replay.launch();
      if (program.meanwhile) program.meanwhile();
    }
    outcome_ = replay.outcome;
    finish(replay.queue.work());
  }

  void end_sweep() override { sweep_rows_ = 0; }

  std::span<const Token> picks() const override {
    return {results_.picks, static_cast<size_t>(outcome_.picks)};
  }

  std::span<const Proposal> proposals(int span) const override {
    return {results_.proposals + span * kMaxWindow, static_cast<size_t>(outcome_.steps)};
  }

  void copy_logits(std::span<float> out) override {
    driver_.download(out.data(), memory_.logits, out.size_bytes());
  }

  StateMap state_map() override { return map_state(driver_, shape_, memory_, writer_); }
  void use_pages(int pages) override {
    memory_.kv.use(pages);
    borrow_for_pages(Path::kDecode);
  }

  std::vector<float> probe(Probe what) override {
    flush();
    const Pass& pass = recorder_->pass();
    if (what == Probe::kResidual)
      return download(pass.values.residual, pass.rows * shape_.residual_width());
    if (what == Probe::kBranch) return download(memory_.branch, pass.rows * shape_.width);
    const int used = shape_.experts.used;
    std::vector<float> experts;
    for (int i = 0; const Choice& choice : download(memory_.choices, pass.rows * (used + 1))) {
      if (i++ % (used + 1) != used) experts.push_back(static_cast<float>(choice.expert));
    }
    return experts;
  }

  void set_residual(std::span<const float> values) override {
    flush();
    driver_.upload(recorder_->pass().values.residual, values.data(), values.size_bytes());
  }

  void set_profiling(bool on) override {
    if (on != profiling_) replays_.clear();
    profiling_ = on;
    if (on) times_.clear();
  }

  std::vector<StageTime> profile() const override { return times_; }

 private:
  using Key = std::array<int, 3>;  // a number of the program's, the rows and the spans

  /// Rounds that differ only in their drafts share the graph of their stem, which takes by far the
  /// longest to make.
  struct Replay {
    Queue queue;
    Outcome outcome;
    Key stem_key;
    std::shared_ptr<Graph> stem{}, rest{};
    uint64_t last_use = 0;

    void launch() const {
      if (stem) stem->launch();
      rest->launch();
    }
  };

  template <class T>
  std::vector<T> download(const T* from, size_t count) {
    std::vector<T> values(count);
    driver_.download(values.data(), from, sizeof(T) * count);
    return values;
  }

  void enter_step(const Batch& batch) {
    const SweepStep& step = batch.sweep;
    if (step.rows > capacity_.sweep_rows) {
      fail("a sweep of {} rows exceeds the {} that the GPU was opened for", step.rows,
           capacity_.sweep_rows);
    }
    sweep_rows_ = step.rows;
    if (step.first_row != 0) return;
    // Every layer has yet to take in the accepted rows of the slot's last window.
    int& window_start = writer_.window_start(batch.spans.front().slot);
    if (step.layer == 0) sweep_window_ = window_start;
    window_start = sweep_window_;
  }

  void borrow_for_pages(Path path) {
    if (hand_over_)
      hand_over_->borrow_end(memory_.kv.used_bytes(sweep_rows_ > 0 ? Path::kPrompt : path));
  }

  /// A sweep's loan stays as it is to the end, and serves the prompts that come in between too.
  void find_workspace(const Batch& batch) {
    const bool decodes = batch.path == Path::kDecode;
    if (decodes) memory_.work_in(own_workspace_);
    if (decodes && sweep_rows_ > 0) return;
    Arena arena(memory_.expert_slots);
    if (!decodes) {
      Loan loan(arena, shape_, capacity_, sweep_rows_ > 0 ? capacity_.rows : batch.rows(),
                sweep_rows_);
      if (batch.sweep) {
        loan.workspace.all.residual =
            loan.residual + static_cast<size_t>(batch.sweep.first_row) * shape_.residual_width();
      }
      memory_.work_in(loan.workspace);
    }
    hand_over_->borrow_start(arena.used());
  }

  void record(const Batch& batch, const Program& program) {
    int positions = batch.path == Path::kDecode ? capacity_.context : 0;
    for (const Span& span : batch.spans) positions = std::max(positions, span.start + span.count);
    const Pass pass = {{shape_, batch.path, batch.rows(), capacity_.context},
                       driver_.card(),
                       store_,
                       memory_,
                       queue_,
                       static_cast<int>(batch.spans.size()),
                       nullptr,
                       memory_.all,
                       positions,
                       hand_over_ ? &*hand_over_ : nullptr};
    queue_.clear();
    program.body(recorder_.emplace(pass, batch, writer_.tables(), results_, capacity_.logit_rows));
  }

  /// While profiling, has each queued kernel note its time.
  void stamp_queue() {
    if (!profiling_ || queue_.launches().size() >= Memory::kMostStamps) return;
    queue_.add(Fetch{}, {"", {}, kLanes});  // does nothing but note when the last stage ends
    queue_.request_stamps(memory_.stamps);
  }

  void launch(const Queue& queue, const SweepStep& step = {}) {
    if (hand_over_) return hand_over_->run(queue.launches(), queue.questions(), step);
    driver_.launch(queue.launches());
  }

  void flush(const SweepStep& step = {}) {
    stamp_queue();
    launch(queue_, step);
    finish(queue_.work());
    queue_.clear();
  }

  Replay& replay_for(const Batch& batch, const Program& program) {
    const Key key = {program.key, batch.rows(), static_cast<int>(batch.spans.size())};
    auto found = replays_.find(key);
    if (found == replays_.end()) {
      if (replays_.size() == kMostGraphs) {
        replays_.erase(std::ranges::min_element(
            replays_, {}, [](const auto& entry) { return entry.second.last_use; }));
      }
      record(batch, program);
      stamp_queue();
      Replay replay{
          std::exchange(queue_, {}), recorder_->outcome(), {program.stem, key[1], key[2]}};
      found = replays_.emplace(key, std::move(replay)).first;
    }
    found->second.last_use = ++uses_;
    return found->second;
  }

  void make_graphs(Replay& replay) {
    const size_t stem = replay.stem_key[0] != 0 ? replay.outcome.stem : 0;
    const std::span<const Launch> launches = replay.queue.launches();
    for (const auto& [key, other] : replays_) {
      if (other.stem && other.stem_key == replay.stem_key) replay.stem = other.stem;
    }
    if (stem > 0 && !replay.stem) replay.stem = driver_.record(launches.first(stem));
    replay.rest = driver_.record(launches.subspan(stem));
  }

  /// Waits for the kernels. A stage lasts from the moment that its inputs are ready to the next's.
  void finish(std::span<const Work> work) {
    driver_.synchronise();
    if (work.empty() || !work.back().stage.empty()) return;
    const std::vector<uint64_t> stamps = download(memory_.stamps, work.size());
    for (size_t i = 0; i + 1 < work.size(); ++i) {
      auto time = std::ranges::find(times_, work[i].stage, &StageTime::name);
      if (time == times_.end()) time = times_.insert(time, {std::string(work[i].stage)});
      ++time->calls;
      time->seconds += 1e-9 * static_cast<double>(stamps[i + 1] - stamps[i]);
      time->bytes += static_cast<double>(work[i].weight_bytes);
    }
  }

  Driver& driver_;
  Shape shape_;
  Capacity capacity_;
  WeightStore store_;
  Allocation allocation_;
  Memory memory_;
  Workspace own_workspace_;
  BatchWriter writer_;
  Allocation far_cells_;
  Allocation picks_, proposals_;
  Results results_;
  std::optional<HandOver> hand_over_;
  int sweep_rows_ = 0;     // 0 unless one is under way
  int sweep_window_ = -1;  // BatchWriter::window_start of its slot, as it began

  Queue queue_;
  std::optional<Recorder> recorder_;

  Outcome outcome_;
  std::map<Key, Replay> replays_;
  uint64_t uses_ = 0;

  bool profiling_ = false;
  std::vector<StageTime> times_;
};

}  // namespace

size_t backend_bytes(const Shape& shape, const Capacity& capacity) {
  return measure<Memory>(shape, capacity) + WeightStore::overhead_bytes() + kDriverBytes;
}

size_t borrowed_bytes(const Shape& shape, const Capacity& capacity) {
  return measure<Loan>(shape, capacity, capacity.rows, capacity.sweep_rows);
}

std::unique_ptr<Backend> open_backend(Driver& driver, const Shape& shape,
                                      const Capacity& capacity) {
  return std::make_unique<GpuBackend>(driver, shape, capacity);
}

}  // namespace lode::gpu
