// A model loaded on a device, with the sequences that it is working on.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "memory/expert_map.hpp"
#include "memory/expert_traffic.hpp"
#include "memory/ngram_table.hpp"
#include "memory/page_pool.hpp"
#include "memory/plan.hpp"
#include "model/model.hpp"

namespace lode {

class ExpertTiers;

/// The text in one of the backend's slots.
struct Sequence {
  std::vector<Token> tokens;
  std::vector<PlacedImage> images;  // whose ids stand among the tokens
  int position = 0;                 // the slot's state holds the tokens before this one
  Sampler sampler;
  PageTable pages;

  int unread() const { return static_cast<int>(tokens.size()) - position; }
};

/// The next `count` tokens of a slot's sequence, from its position on.
struct Rows {
  int slot = 0;
  int count = 0;
  SweepStep sweep{};  // in which they begin `first_row` further on

  int end(const Sequence& sequence) const { return sequence.position + sweep.first_row + count; }
};

/// One thread uses it at a time. The model and the device must outlive it.
class Runner {
 public:
  /// Plans the device's memory, and then loads the weights.
  Runner(const Model& model, Device& device, const Demand& demand);
  ~Runner();

  const Model& model() const { return model_; }
  const Plan& plan() const { return plan_; }
  const Weights& weights() const { return weights_; }
  Device& device() { return device_; }
  Backend& backend() { return *backend_; }
  // Any thread may call these two.
  /// All 0 unless the plan offloads.
  ExpertTraffic expert_traffic() const;
  ExpertMap expert_map() const;

  Sequence& sequence(int slot) { return sequences_[slot]; }
  /// Gives a slot a new sequence, of which nothing has been read.
  Sequence& restart(int slot, std::span<const Token> tokens = {},
                    std::span<const PlacedImage> images = {});
  /// Gives a slot's sequence the pages for this many positions.
  void cover(int slot, int positions);
  /// Takes back the pages beyond what it has read.
  void trim(int slot);
  int free_pages() const { return pages_.free_pages(); }
  /// Those of them that are not far pages.
  int free_near_pages() const {
    return pages_.free_below(plan_.capacity.pages - plan_.capacity.far_pages);
  }

  /// The rows of the next prompt pass over a sequence's unread tokens.
  int prompt_rows(const Sequence& sequence) const;

  /// The same where a Sweep may take the place of the pass.
  int span_rows(const Sequence& sequence) const;
  /// Whether so many rows are for a Sweep.
  bool sweeps(int rows) const;

  /// Does a step of the vision tower's work on an image among these rows. False if none is left,
  /// and only then may they be run.
  bool encode_step(const Rows& rows);

  /// Runs one pass. It is for the caller to move each sequence's position past the rows it keeps.
  void run(Path path, std::span<const Rows> rows, const Program& program,
           std::vector<Steering> steering = {});
  void run(Path path, const Rows& rows, const Program& program) { run(path, {&rows, 1}, program); }

 private:
  Token known(Token id) const { return is_image_id(id) ? model_.image_token() : id; }
  void add_span(const Rows& rows);
  void gather_ngram_rows(NgramTable& table);
  std::span<const ImageRows> image_rows(int slot);

  const Model& model_;
  Device& device_;
  int threads_;  // of the CPU, for what the device leaves to it
  Plan plan_;
  std::vector<ExpertStacks> expert_layers_;  // in their files
  std::unique_ptr<ExpertTiers> experts_;     // null unless the plan offloads; outlives the backend
  std::unique_ptr<Backend> backend_;
  Weights weights_;
  PagePool pages_;
  std::optional<NgramTable> ngram_table_;
  std::vector<Sequence> sequences_;
  std::shared_ptr<TowerOps> tower_;  // null until an image needs it

  // Kept from pass to pass, so that a round allocates nothing here.
  Batch batch_;
  std::vector<uint64_t> ngram_rows_;
  std::vector<Token> recent_;  // a span's tokens, and those that its n-grams reach back to
  std::vector<std::vector<ImageRows>> image_rows_;  // by slot
};

}  // namespace lode
