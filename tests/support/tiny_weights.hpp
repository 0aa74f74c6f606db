#pragma once

#include "support/tiny_model.hpp"

namespace lode::test {

using TinyTensors = std::map<std::string, TinyTensor>;

/// The embedding, the head and the final norm or mixer.
TinyTensors global_tensors(const TinyModel& model);

/// Block number `model.layers` is the draft layer.
TinyTensors block_tensors(const TinyModel& model, int block);

/// Of an mmproj file.
TinyTensors tower_tensors(const TinyModel& model);

/// The number of n-gram table rows that each head has.
std::vector<int64_t> ngram_head_sizes(const TinyModel& model);

bool is_attention_block(const TinyModel& model, int block);

inline constexpr int kTinyTaps = 4;
inline constexpr int kTinyNgramOrder = 3;
inline constexpr int kTinyIndexerHeadSize = 128;

// As in the real tower, heads have 72 values, and the feed-forward is no multiple of 32 wide.
inline constexpr int kTinyTowerBlocks = 2;
inline constexpr int kTinyTowerHeads = 2;
inline constexpr int kTinyTowerWidth = 144;
inline constexpr int kTinyTowerFfnWidth = 176;
inline constexpr int kTinyPatch = 16;
inline constexpr int kTinyTableSide = 16;

}  // namespace lode::test
