// The logits of every token of a given text.
#pragma once

#include <span>
#include <vector>

#include "model/runner.hpp"

namespace lode {

struct LogitOptions {
  int window = 0;      // rows of each pass through the decode path; 0 takes the prompt path
  bool draft = false;  // the draft layer's rows: cell t, for each t that has a next token
  std::vector<PlacedImage> images{};  // in the text
};

/// What a Runner needs for a LogitReader over this many tokens.
Demand logit_demand(size_t tokens, int pass_rows = 0);

/// Reads a text in slot 0, a pass at a time.
class LogitReader {
 public:
  LogitReader(Runner& runner, std::span<const Token> tokens, const LogitOptions& options = {});

  /// The next rows, [rows, V], valid until the next call. Empty after the last.
  std::span<const float> next();
  /// How many rows there are in all.
  int rows() const { return rows_; }

 private:
  Runner& runner_;
  LogitOptions options_;
  int rows_;
  std::vector<float> logits_;
};

/// All rows of a LogitReader.
std::vector<float> all_logits(Runner& runner, std::span<const Token> tokens,
                              const LogitOptions& options = {});

}  // namespace lode
