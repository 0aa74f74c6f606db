// How fast the CPU multiplies routed experts that lie in RAM, for each weight type.
//
//     cpu_experts [THREADS [ROWS [LEVEL [GGML]]]]
//
// THREADS is 0 for one on each core, ROWS are those that share each expert, and LEVEL counts down
// from the processor's best instructions. GGML is a libggml-cpu.so, whose products then
// take turns with Lode's on the same weights and threads.
#include <algorithm>
#include <cstring>
#include <random>

#include "base/bandwidth.hpp"
#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "base/stopwatch.hpp"
#include "cpu/experts.hpp"

namespace lode {
namespace {

// Flash-Next's experts, a little wider inside, so that blocks of 256 fit all three matrices.
constexpr int kWidth = 2560;
constexpr int kHidden = 768;

constexpr int kMisses = 4;                         // in one call, as in a layer of a round
constexpr size_t kArenaBytes = size_t{768} << 20;  // several times any processor's cache
constexpr double kSeconds = 0.1;                   // for each type

/// Random bytes serve as weights of any type. Without bit 6 of the odd ones, every scale is finite.
void fill(const Pages& arena, ThreadPool& pool) {
  std::vector<uint64_t> noise(size_t{1} << 17);
  std::mt19937_64 random;  // NOLINT(bugprone-random-generator-seed): runs are to be alike
  std::ranges::generate(noise, [&] { return random() & 0xBFFF'BFFF'BFFF'BFFF; });
  const size_t bytes = std::span(noise).size_bytes();
  pool.run(static_cast<int>(arena.size() / bytes), [&](int piece, int /*thread*/) {
    std::memcpy(arena.data() + piece * bytes, noise.data(), bytes);
  });
}

/// ggml's products of a row with an input, as ggml-cpu.h declares them.
class Peer {
 public:
  explicit Peer(const std::string& path) {
    const auto library = SharedLibrary::open(path);
    if (!library) reject("cannot load {}", path);
    library->function<void()>("ggml_cpu_init")();
    traits_ = library->function<const Traits*(int)>("ggml_get_type_traits_cpu");
  }

  /// Rounds an input as the type wants it.
  void choose(WeightType type) {
    const Traits& own = *traits_(static_cast<int>(type));
    dot_ = own.dot;
    const std::vector<float> ones(kWidth, 1);
    traits_(own.input_type)->from_float(ones.data(), input_.data(), kWidth);
  }

  /// Unlike Lode, it is spared the gate, the rounding of down's input, and the wait for those.
  void run(std::span<const cpu::ExpertTask> tasks, ThreadPool& pool) const {
    constexpr int kPieces = 16;  // of a matrix
    pool.run(static_cast<int>(tasks.size()) * 3 * kPieces, [&](int piece, int /*thread*/) {
      const cpu::ExpertTask& task = tasks[piece / kPieces / 3];
      const Matrix& matrix = task.matrices[piece / kPieces % 3];
      const Matrix rows =
          matrix.slice(piece % kPieces * matrix.rows / kPieces, matrix.rows / kPieces);
      const size_t row_bytes = rows.row_bytes();
      float sum = 0;
      for (size_t at = 0; at < rows.rows * row_bytes; at += row_bytes) {
        for (size_t use = 0; use < task.uses.size(); ++use)
          dot_(rows.columns, &sum, 0, rows.data + at, 0, input_.data(), 0, 1);
      }
    });
  }

 private:
  using Dot = void(int, float*, size_t, const void*, size_t, const void*, size_t, int);
  struct Traits {
    void (*from_float)(const float*, void*, int64_t);
    Dot* dot;
    int input_type;
    int64_t rows;
  };

  const Traits* (*traits_)(int);
  Dot* dot_ = nullptr;
  std::vector<float> input_ = std::vector<float>(kWidth);  // more room than any type takes
};

class Bench {
 public:
  Bench(int threads, int rows, const cpu::Level& level)
      : pool_(threads),
        experts_(pool_, level),
        rows_(rows),
        input_(kWidth / kGroup, {{1}, 1, 1, {1, 0}}),
        out_(size_t{kMisses} * rows * kWidth) {
    fill(arena_, pool_);
    for (int i = 0; i < kMisses * rows; ++i) uses_.push_back({input_.data(), &out_[i * kWidth]});
  }

  int threads() const { return pool_.size(); }

  /// The median, in bytes a second.
  double measure(WeightType type, const Peer* peer = nullptr) {
    std::vector<double> rates;
    for (const Stopwatch total; total.seconds() < kSeconds;) {
      std::array<cpu::ExpertTask, kMisses> tasks;
      for (size_t i = 0; i < tasks.size(); ++i) {
        tasks[i] = {
            {next(type, kHidden, kWidth), next(type, kHidden, kWidth), next(type, kWidth, kHidden)},
            std::span(uses_).subspan(i * rows_, rows_)};
      }
      const Stopwatch watch;
      peer != nullptr ? peer->run(tasks, pool_) : experts_.run(tasks);
      rates.push_back(3.0 * kMisses * static_cast<double>(tasks[0].matrices[0].bytes()) /
                      watch.seconds());
    }
    std::ranges::sort(rates);
    return rates[rates.size() / 2];
  }

 private:
  /// The matrix that was read longest ago.
  Matrix next(WeightType type, int rows, int columns) {
    Matrix matrix{nullptr, type, rows, columns};
    if (used_ + matrix.bytes() > arena_.size()) used_ = 0;
    matrix.data = arena_.data() + std::exchange(used_, used_ + matrix.bytes());
    return matrix;
  }

  ThreadPool pool_;
  cpu::Experts experts_;
  size_t rows_;
  Pages arena_{kArenaBytes};
  size_t used_ = 0;
  std::vector<CodeGroup> input_;
  std::vector<float> out_;
  std::vector<cpu::ExpertUse> uses_;
};

void report(std::span<char*> arguments) {
  const auto argument = [&](size_t index, int usual) {
    return index < arguments.size() ? std::stoi(arguments[index]) : usual;
  };
  const int threads = argument(1, 0);
  const int rows = std::max(argument(2, 1), 1);
  const cpu::Level level = cpu::supported_levels().at(argument(3, 0));

  std::optional<Peer> peer;
  if (arguments.size() > 4) peer.emplace(arguments[4]);

  const double bandwidth = measure_ram_bandwidth(threads);
  Bench bench(threads, rows, level);
  fmt::print("{}, threads: {}, rows: {}. RAM reads at {:.1f} GB/s.\n", level.name, bench.threads(),
             rows, bandwidth / 1e9);
  for (const TypeInfo& type : expert_types()) {
    if (!type.quantised()) continue;
    const double rate = bench.measure(type.type);
    fmt::print("{:8} {:6.1f} GB/s {:4.0f}%", type.name, rate / 1e9, 100 * rate / bandwidth);
    if (peer && !is_trellis(type.type)) {  // which ggml lacks
      peer->choose(type.type);
      fmt::print("  {:5.2f} x ggml", rate / bench.measure(type.type, &*peer));
    }
    fmt::print("\n");
  }
}

}  // namespace
}  // namespace lode

int main(int count, char** arguments) {
  try {
    lode::report({arguments, static_cast<size_t>(count)});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "usage: cpu_experts [THREADS [ROWS [LEVEL [GGML]]]] ({})\n", error.what());
    return 1;
  }
}
