#include "gpu/backend.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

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

class GpuBackend final : public Backend {
 public:
  GpuBackend(Driver& driver, const Shape& shape, const Capacity& capacity)
      : driver_(driver),
        shape_(shape),
        capacity_(capacity),
        store_(driver),
        allocation_(driver.allocate(measure<Memory>(shape, capacity))),
        memory_(lay_out<Memory>(allocation_.get(), shape, capacity)),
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
    writer_.write(batch);
    if (program.key == 0 || batch.path != Path::kDecode) {
      record(batch, program);
      outcome_ = recorder_->outcome();
      return flush();
    }
    Replay& replay = replay_for(batch, program);
    if (!replay.graph) {
      launch(replay.queue);
      replay.graph = driver_.record(replay.queue.launches());  // while the card works
    } else if (hand_over_) {
      hand_over_->run(*replay.graph, replay.queue.questions());
    } else {
      replay.graph->launch();
      if (program.meanwhile) program.meanwhile();
    }
    outcome_ = replay.outcome;
    finish(replay.queue.work());
  }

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
  void use_pages(int pages) override { memory_.kv.use(pages); }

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
  struct Replay {
    Queue queue;
    Outcome outcome;
    std::unique_ptr<Graph> graph{};
    uint64_t last_use = 0;
  };

  template <class T>
  std::vector<T> download(const T* from, size_t count) {
    std::vector<T> values(count);
    driver_.download(values.data(), from, sizeof(T) * count);
    return values;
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

  void launch(const Queue& queue) {
    if (hand_over_) return hand_over_->run(queue.launches(), queue.questions());
    driver_.launch(queue.launches());
  }

  void flush() {
    stamp_queue();
    launch(queue_);
    finish(queue_.work());
    queue_.clear();
  }

  Replay& replay_for(const Batch& batch, const Program& program) {
    const std::array<int, 3> key = {program.key, batch.rows(),
                                    static_cast<int>(batch.spans.size())};
    auto found = replays_.find(key);
    if (found == replays_.end()) {
      if (replays_.size() == kMostGraphs) {
        replays_.erase(std::ranges::min_element(
            replays_, {}, [](const auto& entry) { return entry.second.last_use; }));
      }
      record(batch, program);
      stamp_queue();
      found = replays_.emplace(key, Replay{std::exchange(queue_, {}), recorder_->outcome()}).first;
    }
    found->second.last_use = ++uses_;
    return found->second;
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
  BatchWriter writer_;
  Allocation far_cells_;
  Allocation picks_, proposals_;
  Results results_;
  std::optional<HandOver> hand_over_;

  Queue queue_;
  std::optional<Recorder> recorder_;

  Outcome outcome_;
  std::map<std::array<int, 3>, Replay> replays_;
  uint64_t uses_ = 0;

  bool profiling_ = false;
  std::vector<StageTime> times_;
};

}  // namespace

size_t backend_bytes(const Shape& shape, const Capacity& capacity) {
  return measure<Memory>(shape, capacity) + WeightStore::overhead_bytes() + kDriverBytes;
}

std::unique_ptr<Backend> open_backend(Driver& driver, const Shape& shape,
                                      const Capacity& capacity) {
  return std::make_unique<GpuBackend>(driver, shape, capacity);
}

}  // namespace lode::gpu
