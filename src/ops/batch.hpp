// What one pass works on: rows of one or more sequences.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/token_mask.hpp"
#include "formats/matrix.hpp"
#include "ops/image_rows.hpp"
#include "ops/kv_type.hpp"
#include "ops/sampling.hpp"

namespace lode {

/// The most rows that one sequence has in a decode pass.
inline constexpr int kMaxWindow = 8;

/// Positions in a page of the KV cache. A page number stands for that page in every layer.
inline constexpr int kPageSize = 256;

/// Short histories (convolution inputs, the indexer's open block) are rings of this many positions,
/// so that going back within a window needs no snapshot.
inline constexpr int kHistory = 32;

/// The two paths may round differently. On either, a row's result is the same bytes whatever else
/// is in the pass.
enum class Path : uint8_t {
  kPrompt,  // all rows are final: the sequence resumes after the last
  kDecode,  // the first row is final: the sequence may resume after any row
};

/// Consecutive rows of one sequence.
struct Span {
  int slot = 0;   // which recurrent state is the sequence's
  int start = 0;  // position of the first row; 0 begins a new sequence in the slot
  int count = 0;
  std::span<const int32_t> pages;  // cover every position that the pass writes, drafts included
  Token following = kNoToken;      // the token after the last row, if that is known
  Sampler sampler;
  /// All of the sequence's, since earlier ones move the places of later rows. The rows of an image
  /// have its placeholder as their token.
  std::span<const ImageRows> images{};
};

/// What is done to a row of logits before a token is picked from it.
struct Steering {
  std::vector<Adjustment> adjustments{};    // name a token at most once
  std::shared_ptr<const TokenMask> mask{};  // of the whole vocabulary; the rest become -inf

  bool empty() const { return adjustments.empty() && !mask; }
};

/// A sweep reads a long stretch of one prompt layer by layer, so that an offloaded expert crosses
/// the link once. Each of its steps is a pass: some rows, through one layer. Their X stays with the
/// backend until the sweep ends, and passes over other sequences may come in between.
struct SweepStep {
  int rows = 0;       // of the whole sweep; 0 if the pass belongs to none
  int first_row = 0;  // of the pass, among those
  int layer = 0;
  bool is_last_layer = false;

  explicit operator bool() const { return rows > 0; }
};

struct Batch {
  Path path = Path::kDecode;
  std::vector<Span> spans;
  std::vector<Token> tokens;       // of all spans, in order
  Matrix ngram_rows;               // NgramShape::heads rows for each token, in the table's type
  std::vector<Steering> steering;  // empty, or one for each row of logits that is sampled
  SweepStep sweep{};

  int rows() const { return static_cast<int>(tokens.size()); }
};

/// The most that a backend will be asked for. It sizes every buffer from this when it opens.
struct Capacity {
  int slots = 1;
  int context = 0;     // positions in one sequence
  int pages = 0;       // in all sequences together
  int rows = 0;        // in a pass
  int logit_rows = 0;  // given to one call of Ops::head
  KvType kv{};
  int far_pages = 0;  // the last of `pages`, whose keys and values a card keeps in pinned RAM
  /// Slots for routed experts (offload.hpp). With 0, the backend adopts them all.
  size_t expert_bytes = 0;
  /// Of Device::lendable_bytes, what serves as further slots until the backend needs it.
  size_t lent_bytes = 0;
  int sweep_rows = 0;  // 0: it runs no sweeps
};

}  // namespace lode
