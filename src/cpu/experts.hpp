// Routed experts straight from their file's layout, with the GPU's results (ops/expert_order.hpp).
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "cpu/device.hpp"
#include "formats/matrix.hpp"
#include "ops/batch.hpp"
#include "ops/rounding.hpp"

namespace lode::cpu {

/// For the `parts` of kernel::MultiplyExpert.
inline constexpr int kOneChain = 0;

/// One row's use of an expert.
struct ExpertUse {
  const CodeGroup* input;
  float* out;
};

struct ExpertTask {
  std::array<Matrix, 3> matrices;  // gate, up and down, all quantised
  std::span<const ExpertUse> uses;
  // Of an ExpertFrame. The GPU rotates the input, and applies down's scale.
  std::array<float, 2> scales = {1, 1};  // of gate and up
  std::span<const float> hidden_signs{};
};

class Experts {
 public:
  explicit Experts(ThreadPool& pool, const Level& level = supported_levels().front());

  /// out = down (silu(gate input) ⊙ up input), for every use.
  void run(std::span<const ExpertTask> tasks, Path path = Path::kDecode);

 private:
  /// What a thread claims: kGroup rows of gate and of up, or some rows of down.
  struct Piece {
    int task;
    int first_row;
    bool down;
  };

  struct alignas(64) Progress {
    size_t hidden_at;  // the task's place in `hidden_`
    int missing;       // pieces of gate and up, and a rotation; shared through atomic_ref
  };

  void plan();
  void work(std::byte* workspace);
  Matrix first_rows(const Piece& piece) const;
  CodeGroup* hidden(int task, size_t use);
  void multiply(const Matrix& rows, int parts, std::span<const ExpertUse> uses,
                const std::byte* next, std::byte* workspace) const;
  float* unrotated(int task, size_t use);
  void rotate_hidden(int task);
  void make_hidden(const Piece& piece, const std::byte* next, std::byte* workspace);
  void make_output(const Piece& piece, const std::byte* next, std::byte* workspace);

  ThreadPool& pool_;
  const Kernels& kernels_;
  std::span<const ExpertTask> tasks_;
  int hidden_parts_ = 0, output_parts_ = 0;
  std::vector<Piece> pieces_;
  std::vector<Progress> progress_;
  std::vector<CodeGroup> hidden_;  // down's inputs
  std::vector<float> unrotated_;   // the same, where they await their rotation
  Pages workspaces_;
  alignas(64) std::atomic<size_t> claimed_ = 0;
};

}  // namespace lode::cpu
