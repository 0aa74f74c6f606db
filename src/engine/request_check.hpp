#pragma once

#include "engine/request.hpp"
#include "model/model.hpp"

namespace lode {

/// Rejects, naming the field, a request that the model cannot answer within `context` tokens.
void check_request(const Request& request, const Model& model, int context);

}  // namespace lode
