// How the card asks the host for a layer's experts in the middle of a pass. Each such exchange is a
// turn, numbered from 1:
//
//     card    Ask ........ Receive  PullExperts  ExpertsUp  Collect  ExpertsDown
//     host        place             compute ................
#pragma once

#include "gpu/kernels/experts.hpp"

namespace lode::gpu {

/// An expert that the card is to multiply in a turn. Any other that was chosen is the host's.
struct alignas(16) Site {
  const uint8_t* from[3];  // in host memory, for Whereabouts::kArriving
  uint8_t* slot;
  int expert;
  Whereabouts whereabouts;
};

/// The last step that one side has finished. It has a cache line to itself.
struct alignas(64) Signal {
  static constexpr uint32_t kGaveUp = ~0U;

  /// The turn, and below it how many sites there are and how many of those are arriving.
  LODE_SHARED static uint32_t of(int turn, int sites = 0, int arriving = 0) {
    return turn << 20 | sites << 10 | arriving;
  }
  LODE_SHARED static int sites(uint32_t value) { return static_cast<int>(value >> 10 & 1023); }
  LODE_SHARED static int arriving(uint32_t value) { return static_cast<int>(value & 1023); }

  uint32_t value;
};

/// In host memory.
struct Mailbox {
  static constexpr int kMostTurns = 1024;

  Signal asked, placed, computed;
  Site sites[Route::kMaxExperts];  // the arriving ones first
  uint64_t busy[kMostTurns];       // nanoseconds from Receive to Collect
};

/// What the card keeps of the latest turn.
struct Inbox {
  Site sites[Route::kMaxExperts];
  const uint8_t* addresses[3][Route::kMaxExperts];  // of each expert's gate, up and down
  uint64_t received_at;
  int arriving;
  bool gave_up;  // no later kernel waits for the host, or touches a slot, until the host clears it
};

struct Turn {
  /// Windows resets a card whose kernel has run for two seconds.
  static constexpr uint64_t kPatience = 900'000'000;

  Mailbox* mailbox;
  Inbox* inbox;
  int number;
};

/// One block tells the host the rows' choices, and their input if the CPU may help. It sends that
/// while the kernel before it still runs, which therefore must not be the one that writes it.
struct Ask {
  static constexpr int kThreads = 512;

  Stage stage;
  Turn turn;
  const Choice* choices;
  int rows, used;
  int32_t* experts;  // [rows, used], in host memory
  const Words4* input;
  Words4* host_input;
  int input_chunks;
};

/// One block waits for the sites, fills the Inbox, and directs the choices of `rows` rows.
struct Receive {
  static constexpr int kThreads = Route::kMaxExperts;
  struct Shared {
    uint32_t placed;
    Whereabouts whereabouts[Route::kMaxExperts];
  };

  Stage stage;
  Turn turn;
  size_t offsets[3];  // of the matrices in a slot
  Choice* choices;
  int rows, used;
  const float* host_results;  // [rows, used, width]
  int width;
};

/// Reads the arriving experts from the host, and writes their patches. A block takes a piece of a
/// few tiles at a time, by way of its shared memory.
struct PullExperts {
  static constexpr int kThreads = 256;

  struct Part {
    Table from;
    DeviceMatrix to;
    int piece_tiles;
    int first_piece;
  };

  Stage stage;
  const Inbox* inbox;
  Part parts[3];
  int pieces;  // of an expert
};

/// One thread waits until the host has computed its experts.
struct Collect {
  Stage stage;
  Turn turn;
};

/// On the prompt path, block (choice, row) copies the host's result if it has one.
struct Deliver {
  static constexpr int kThreads = 256;

  Stage stage;
  const Choice* choices;
  float* products;  // [rows, used, width]
  int width;
};

}  // namespace lode::gpu
