// How kernels find the pages of the KV cache.
#pragma once

#include "gpu/kernels/common.hpp"

namespace lode::gpu {

/// Where something of each page lies. The pages from `split` on are in another place.
struct PageMap {
  int split;
  uintptr_t bases[2];
  int64_t strides[2];

  LODE_SHARED uint8_t* at(int page) const {
    return reinterpret_cast<uint8_t*>(page < split ? bases[0] + page * strides[0]
                                                   : bases[1] + (page - split) * strides[1]);
  }
};

/// A page's cells in one layer: four arrays, each with an entry for every KV head and position.
/// They are the keys, and at these offsets:
struct CellLayout {
  int values;
  int exponents;   // floats: a value head is stored divided by 2 to this
  int key_scales;  // floats, for codes only
  int bytes;
};

}  // namespace lode::gpu
