#pragma once

#include "support/tiny_model.hpp"

namespace lode::test {

using TinyTensors = std::map<std::string, TinyTensor>;

/// The embedding, the head and the final norm or mixer.
TinyTensors global_tensors(const TinyModel& model);

/// Block number `model.layers` is the draft layer.
TinyTensors block_tensors(const TinyModel& model, int block);

/// The number of n-gram table rows that each head has.
std::vector<int64_t> ngram_head_sizes(const TinyModel& model);

bool is_attention_block(const TinyModel& model, int block);

inline constexpr int kTinyTaps = 4;
inline constexpr int kTinyNgramOrder = 3;
inline constexpr int kTinyIndexerHeadSize = 128;

}  // namespace lode::test
