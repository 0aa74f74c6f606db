// From a checkpoint's tensors to those of a GGUF file.
#pragma once

#include "formats/metadata.hpp"
#include "hub/checkpoint.hpp"

namespace lode {

/// How much rounding a tensor can bear.
enum class Precision : uint8_t {
  kExact,   // vectors, convolutions and routers
  kHigh,    // small matrices that steer others: hyper-connections, the indexer, α and β
  kMedium,  // the embedding and the head
  kLowest,  // the bulk of the weights
};

struct ConvertedTensor {
  std::string name;
  Precision precision;
  Rows rows;
  int64_t matrices = 1;      // among which the rows are divided
  std::vector<int> shape{};  // if it has more extents than columns, rows and matrices
};

/// Everything but the draft layer. `keys` come from convert_config, and gain the n-gram table's.
std::vector<ConvertedTensor> convert_main_tensors(Checkpoint& checkpoint, Metadata& keys,
                                                  bool tied);

std::vector<ConvertedTensor> convert_draft_tensors(Checkpoint& checkpoint, Metadata& keys);

}  // namespace lode
