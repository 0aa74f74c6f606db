// Where in a prompt to take checkpoints.
#pragma once

#include <vector>

#include "engine/request.hpp"

namespace lode {

struct Mark {
  int position = 0;
  bool anchor = false;  // see StateCheckpoint

  bool operator==(const Mark&) const = default;
};

/// The places from which a later prompt is likely to differ, rising, after `cached` and before the
/// end. Each costs a pass and a copy of the state. `shared` tokens are those of an earlier prompt,
/// and `turn_start` is the token that opens each message of a chat.
std::vector<Mark> choose_marks(const Request& request, int cached, int shared, Token turn_start);

}  // namespace lode
