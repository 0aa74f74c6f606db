// The rules of ops/sampling.hpp, on the host. `logits` are those of the emittable tokens.
#pragma once

#include "ops/batch.hpp"
#include "ops/operands.hpp"
#include "ops/sampling.hpp"

namespace lode::host {

/// The token to stand at `position`.
Token pick_token(Vector logits, const Steering& steering, const Sampler& sampler, int position);

Proposal propose_token(Vector logits, const Sampler& sampler, int position);

}  // namespace lode::host
