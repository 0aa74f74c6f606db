// Collects the kernels of a pass, to be launched or recorded together.
#pragma once

#include "gpu/driver.hpp"

namespace lode::gpu {

/// A kernel's geometry, and what it reads.
struct Work {
  std::string_view stage;  // its name in a profile
  Extent grid;
  int threads = 0;
  size_t shared_bytes = 0;
  size_t weight_bytes = 0;  // for a profile
};

/// A point in the queue at which the card asks the host for a layer's experts.
struct Question {
  size_t launches;  // up to that point
  int layer;
  Path path;
  int rows;
  size_t collected = 0;  // the launches that need nothing that the CPU computes
};

class Queue {
 public:
  template <class Arguments>
  void add(const Arguments& arguments, const Work& work) {
    static_assert(std::is_same_v<decltype(arguments.stage), Stage>);
    const auto bytes = std::as_bytes(std::span(&arguments, 1));
    launches_.push_back({name_of<Arguments>(),
                         work.grid,
                         work.threads,
                         static_cast<int>(work.shared_bytes),
                         {bytes.begin(), bytes.end()}});
    work_.push_back(work);
  }

  void add_question(int layer, Path path, int rows) {
    questions_.push_back({launches_.size(), layer, path, rows});
  }

  void note_collection() { questions_.back().collected = launches_.size(); }

  std::span<const Launch> launches() const { return launches_; }
  std::span<const Question> questions() const { return questions_; }
  std::span<const Work> work() const { return work_; }

  /// Has kernel i note in `stamps[i]` when its inputs were ready.
  void request_stamps(uint64_t* stamps);
  void clear();

 private:
  /// A kernel bears the name of its arguments' type, which the compiler spells out here.
  template <class Arguments>
  static std::string_view name_of() {
    constexpr std::string_view kSignature = __PRETTY_FUNCTION__;
    constexpr std::string_view kBefore = "Arguments = lode::gpu::";
    constexpr std::string_view kRest = kSignature.substr(kSignature.find(kBefore) + kBefore.size());
    return kRest.substr(0, kRest.find_first_of(";]"));
  }

  Stage& stage(size_t index) {
    return *reinterpret_cast<Stage*>(launches_[index].arguments.data());
  }

  std::vector<Launch> launches_;
  std::vector<Work> work_;
  std::vector<Question> questions_;
};

}  // namespace lode::gpu
