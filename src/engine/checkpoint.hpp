// A point in a conversation from which a request can resume.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/portable.hpp"

namespace lode {

/// Bytes at the start of a file.
struct RecordFile {
  std::filesystem::path path;
  std::string checksum;
};

/// A slot's state or a page, as a StateMap saves it. A page that has neither of these copies is
/// still only on the device, or else lost. The cache's lock guards both.
struct Record {
  std::shared_ptr<void> memory;
  std::optional<RecordFile> file;
};

using RecordList = std::vector<std::shared_ptr<Record>>;

struct StateCheckpoint {
  std::vector<Token> tokens;  // that the state has read
  bool anchor = false;        // conversations branch here, so later checkpoints do not replace it
  std::shared_ptr<Record> state;
  /// Shared with the checkpoints that this one descends from, and never merely because the tokens
  /// are equal: another run may have rounded them differently.
  RecordList pages;

  // For the thread that writes.
  int attempts = 0;      // that are left to write it; none until logits have shown the state sound
  bool reused = false;   // since its files were last marked as used
  bool awaited = false;  // so it goes first
};

}  // namespace lode
