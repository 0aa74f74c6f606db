// The choices made when a model is loaded.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "memory/offload_options.hpp"
#include "ops/kv_type.hpp"

namespace lode {

enum class DeviceKind : uint8_t { kAuto, kGpu, kCpu, kReference };

struct DraftOptions {
  /// The most rows in a verify window: the last token and its drafts. 1 turns drafting off, and 0
  /// lets measured cost and acceptance choose in every round.
  int window = 0;
  /// Drafts stop at the first that the draft layer thinks less likely than this.
  float min_probability = 0;
  /// The shortest repeat of earlier text whose continuation is drafted. 0 turns that off.
  int min_repeat = 3;
};

struct CacheOptions {
  /// RAM for checkpoints. 0 turns the conversation cache off, and none leaves it to the plan.
  std::optional<int> ram_mib = 0;
  std::filesystem::path folder;  // empty: nothing goes to disk
  int disk_mib = 32 << 10;
};

struct EngineOptions {
  DeviceKind device = DeviceKind::kAuto;
  int threads = 0;              // 0: one for each core
  int max_context = 0;          // 0: the plan chooses
  int parallel = 1;             // requests that are decoded together; 0: the plan chooses
  int prefill = 0;              // rows of a prompt pass; 0: the device chooses
  std::string mtp;              // the draft layer's file or folder, "off", or empty to look for one
  std::string mmproj;           // the vision tower's file, "off", or empty to look for one
  int max_image_tokens = 4096;  // a larger image is scaled down
  KvType kv;
  DraftOptions drafting;
  CacheOptions cache;
  OffloadOptions offload;  // its threads and its ranking file follow from the above
  int idle_unload = 0;     // seconds without a request after which the weights go; 0: never
  /// Seconds after which a card that does not answer counts as hung; 0: by what a pass may take.
  int patience = 0;
};

}  // namespace lode
