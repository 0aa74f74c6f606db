// Compares a device with the reference, stage by stage.
#pragma once

#include <span>
#include <vector>

#include "model/forward.hpp"
#include "model/runner.hpp"

namespace lode {

/// How far values are from the reference's.
class Deviation {
 public:
  void add(double value, double reference) {
    error_ += (value - reference) * (value - reference);
    size_ += reference * reference;
  }

  /// The RMS of the differences over the RMS of the reference's values. NaN if any value was.
  double relative() const;

 private:
  double error_ = 0;
  double size_ = 0;
};

struct StageReport {
  int layer = 0;
  Stage stage = Stage::kEmbedding;
  // Over the rows for which both sides chose the same experts:
  Deviation branch{};  // y, where the stage is a branch
  Deviation update{};  // what the stage did to the residual
  int rows = 0;
  int near_ties = 0;  // rows whose experts differ, but only in the lower half of each side's choice
  int misrouted = 0;  // rows whose experts differ otherwise
};

/// What the passes over one path have shown.
struct Report {
  std::vector<StageReport> stages;
  Deviation logits;  // of each pass's last row
};

enum class Depth : uint8_t {
  kWhole,   // with the draft layer, if there is one
  kSample,  // the layers up to the first with attention, and the first rows of the head
};

/// Runs the next `count` tokens of slot 0 on both runners, and adds what it finds to `report`.
/// Every stage of `tested` starts from the reference's residual, so an error shows in the stage
/// that made it and in no other.
void compare_pass(Runner& reference, Runner& tested, Path path, int count, Report& report,
                  Depth depth = Depth::kWhole);

}  // namespace lode
