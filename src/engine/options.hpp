// The choices made when a model is loaded.
#pragma once

#include <cstdint>
#include <string>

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

struct EngineOptions {
  DeviceKind device = DeviceKind::kAuto;
  int threads = 0;      // 0: one for each core
  int max_context = 0;  // 0: the plan chooses
  int parallel = 1;     // requests that are decoded together
  int prefill = 0;      // rows of a prompt pass; 0: the device chooses
  std::string mtp;      // the draft layer's file or folder, "off", or empty to look for one
  DraftOptions drafting;
};

}  // namespace lode
