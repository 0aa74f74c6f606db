// From the options of a command to a model on a device.
#pragma once

#include <filesystem>
#include <memory>

#include "engine/conversation_cache.hpp"
#include "engine/options.hpp"
#include "model/runner.hpp"

namespace lode {

/// DeviceKind::kAuto takes the GPU, or says in one line why not and takes the CPU.
std::unique_ptr<Device> open_device(DeviceKind kind, int threads);

/// Opens the model with the vision tower and the draft layer that the options name, or with no
/// draft layer if they turn all drafting off.
Model open_model(const std::filesystem::path& path, const EngineOptions& options);

/// `demand`, with what the options say about the KV cache and where experts are kept.
Demand with_offload(Demand demand, const EngineOptions& options);

/// What an Engine asks of the plan.
Demand serving_demand(const EngineOptions& options);

/// Loads the model, and says how the memory was divided.
std::unique_ptr<Runner> load_model(const Model& model, Device& device, const Demand& demand);

/// The conversation cache's share of the machine. Call it before the weights are loaded.
CacheSetup plan_cache(const CacheOptions& options, const Device& device, const Plan& plan);

}  // namespace lode
