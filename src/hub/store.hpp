// The models that Lode keeps on this machine.
#pragma once

#include <filesystem>
#include <string_view>

namespace lode {

/// Turns a command's MODEL into a path for Gguf. A file or folder stands for itself. A catalogue
/// name is looked up in the store, and downloaded if it is not there. An empty MODEL means the
/// last one remembered, or else the starter model. Anything else is an InputError.
std::filesystem::path resolve_model(std::string_view model);

/// Makes this what an empty MODEL means. Call it once the model has loaded. It never throws.
void remember_model(const std::filesystem::path& path) noexcept;

}  // namespace lode
