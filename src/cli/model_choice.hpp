// From a command's MODEL to a file.
#pragma once

#include <filesystem>
#include <optional>

#include "engine/options.hpp"
#include "hub/release.hpp"

namespace lode::cli {

/// What a name from the catalogue, or owner/repo:quant, stands for. Any other is an InputError.
Release release_named(const std::string& name);

/// A file or folder, which stands for itself, or a whole model in the store.
std::optional<std::filesystem::path> local_model(const std::string& model);

/// The same, but a model that is not here is downloaded. One of over 2 GB needs the user's yes.
std::filesystem::path resolve_model(const std::string& model);

/// The model that was served last, or else the best for this machine that the user has or agrees
/// to download. Of the choices that `options` leave open, it makes those that the model needs.
std::filesystem::path default_model(EngineOptions& options);

}  // namespace lode::cli
