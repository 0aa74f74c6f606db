// How fast the CPU multiplies routed experts that lie in RAM, for each weight type.
//
//     cpu_experts [THREADS [ROWS [LEVEL]]]
//
// THREADS is 0 for one on each core, ROWS are those that share each expert, and LEVEL counts down
// from the processor's best instructions.
#include <algorithm>
#include <cstring>
#include <random>

#include "base/bandwidth.hpp"
#include "base/error.hpp"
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
  double measure(WeightType type) {
    std::vector<double> rates;
    for (const Stopwatch total; total.seconds() < kSeconds;) {
      std::array<cpu::ExpertTask, kMisses> tasks;
      for (size_t i = 0; i < tasks.size(); ++i) {
        tasks[i] = {
            {next(type, kHidden, kWidth), next(type, kHidden, kWidth), next(type, kWidth, kHidden)},
            std::span(uses_).subspan(i * rows_, rows_)};
      }
      const Stopwatch watch;
      experts_.run(tasks);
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

  const double bandwidth = measure_ram_bandwidth(threads);
  Bench bench(threads, rows, level);
  fmt::print("{}, threads: {}, rows: {}. RAM reads at {:.1f} GB/s.\n", level.name, bench.threads(),
             rows, bandwidth / 1e9);
  for (const TypeInfo& type : expert_types()) {
    if (!type.quantised()) continue;
    const double rate = bench.measure(type.type);
    fmt::print("{:8} {:6.1f} GB/s {:4.0f}%\n", type.name, rate / 1e9, 100 * rate / bandwidth);
  }
}

}  // namespace
}  // namespace lode

int main(int count, char** arguments) {
  try {
    lode::report({arguments, static_cast<size_t>(count)});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "usage: cpu_experts [THREADS [ROWS [LEVEL]]] ({})\n", error.what());
    return 1;
  }
}
