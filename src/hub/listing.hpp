// Models that are named by their repository, as owner/repo:quant.
#pragma once

#include <string_view>

#include "hub/client.hpp"
#include "hub/release.hpp"

namespace lode {

/// Whether `name` has the form owner/repo:quant, in letters, digits, dots, dashes and underscores.
bool is_repository_name(std::string_view name);

/// The GGUF model of that quantisation on the repository's main branch, with the smallest draft
/// layer and vision tower there. Rejects, and names those on offer, if there is not exactly one.
Release find_release(const Hub& hub, const std::string& name);

}  // namespace lode
