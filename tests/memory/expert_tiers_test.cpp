// The host's side of offloading, from the files to the bytes in a simulated card.
#include "memory/expert_tiers.hpp"

#include <gmock/gmock.h>

#include <climits>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <ranges>
#include <set>

#include "base/disk.hpp"
#include "memory/fake_card.hpp"
#include "memory/routing_trace.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"

namespace lode::test {
namespace {

using testing::HasSubstr;
using enum WeightType;

constexpr int kExperts = 24;
constexpr int kUsed = 3;
constexpr int kWidth = 128;
constexpr int kHidden = 64;
constexpr int kPromptRows = 64;

/// Experts of four sizes, of which the CPU cannot compute the largest.
constexpr std::array<std::array<WeightType, 3>, 6> kTypes{{{Q2_0, Q2_0, Q2_0},
                                                           {Q4_0, Q4_0, IQ4_NL},
                                                           {Q2_0, Q2_0, Q2_0},
                                                           {Q8_0, Q5_0, Q2_0},
                                                           {F16, F16, Q8_0},
                                                           {Q2_0, Q2_0, Q2_0}}};
constexpr int kLayers = kTypes.size();
constexpr int kAll = kLayers * kExperts;

/// The layers lie in two files, at odd places.
class Experts {
 public:
  Experts() {
    for (int shard = 0; shard < 2; ++shard) {
      for (int layer = shard * kLayers / 2; layer < (shard + 1) * kLayers / 2; ++layer) {
        append(layer, contents_[shard]);
      }
      restore(shard);
      source.files.push_back(&files_.emplace_back(path(shard)));
    }
    for (int layer = 0; layer < kLayers; ++layer) {
      ExpertStacks& stacks = source.layers.emplace_back();
      for (int m = 0; m < 3; ++m) {
        stacks[m] = originals_[3 * layer + m].stack();
        stacks[m].first.data = files_[2 * layer / kLayers].bytes().data() + starts_[3 * layer + m];
      }
    }
  }

  Matrix original(int layer, int expert, int m) const {
    return originals_[3 * layer + m].stack()[expert];
  }

  std::filesystem::path path(int shard) const { return folder_ / fmt::format("shard{}", shard); }

  /// Writes the file in place.
  void restore(int shard) const {
    std::ofstream(path(shard), std::ios::binary)
        .write(reinterpret_cast<const char*>(contents_[shard].data()),
               std::ssize(contents_[shard]));
  }

  ExpertSource source;

 private:
  void append(int layer, std::vector<std::byte>& file) {
    for (int m = 0; m < 3; ++m) {
      const MatrixStack stack = originals_
                                    .emplace_back(kTypes[layer][m], m < 2 ? kHidden : kWidth,
                                                  m < 2 ? kWidth : kHidden, 3 * layer + m, kExperts)
                                    .stack();
      file.resize(file.size() + 10 * (layer + m));
      starts_.push_back(file.size());
      file.insert(file.end(), stack.first.data, stack.first.data + stack.stride * kExperts);
    }
  }

  TempFolder folder_;
  std::deque<RandomMatrix> originals_;
  std::vector<size_t> starts_;
  std::array<std::vector<std::byte>, 2> contents_;
  std::deque<MappedFile> files_;
};

/// Does what a GPU's backend does with an ExpertSupply, and checks all that it is given.
class Machine {
 public:
  Machine(const Experts& experts, const OffloadOptions& options, size_t pinnable = SIZE_MAX)
      : card(pinnable),
        plan(plan_for(experts, options)),
        tiers(experts.source, kShape, plan, options, card),
        experts_(experts),
        vram_(plan.capacity.expert_bytes),
        own_(0, vram_.size()) {
    for (int layer = 0; layer < kLayers; ++layer) {
      traces_.emplace_back(kExperts, kUsed, layer);
      pull(layer, tiers.seed(layer));
    }
  }

  void pass(Path path, int rows) {
    for (int layer = 0; layer < kLayers && !testing::Test::HasFailure(); ++layer) {
      use(layer, path, traces_[layer].next(rows));
    }
  }

  /// In steps of kPromptRows. Other passes may come between its layers.
  void sweep(int steps, int one_in_so_many_layers = INT_MAX) {
    for (int layer = 0; layer < kLayers && !testing::Test::HasFailure(); ++layer) {
      for (int step = 0; step < steps; ++step) {
        use(layer, Path::kPrompt, traces_[layer].next(kPromptRows),
            {steps * kPromptRows, step * kPromptRows, layer, layer + 1 == kLayers});
      }
      if (random_.below(one_in_so_many_layers) == 0)
        pass(random_.below(2) == 0 ? Path::kDecode : Path::kPrompt, 1 + random_.below(kMaxWindow));
    }
  }

  /// Takes some of the slots from either end, and leaves nonsense in them.
  void borrow() {
    const auto some = [&](size_t most) {
      return random_.below(static_cast<int>(most / kSlotAlignment) + 1) * kSlotAlignment;
    };
    const size_t first = some((vram_.size() - plan.layer_bytes) / 2);
    const size_t end = vram_.size() - some((vram_.size() - plan.layer_bytes) / 2);
    tiers.confine(first, end);
    std::ranges::fill(std::span(vram_).first(first), std::byte{1});
    std::ranges::fill(std::span(vram_).subspan(end), std::byte{1});
    own_ = {first, end};
  }

  /// Prompts and windows of any length, on changing subjects.
  void converse(int passes) {
    for (int i = 0; i < passes; ++i) {
      if (random_.below(8) == 0) {
        for (RoutingTrace& trace : traces_) trace.change_subject();
        if (random_.below(3) == 0) {
          sweep(1 + random_.below(3), 4);
        } else {
          pass(Path::kPrompt, 1 + random_.below(kPromptRows));
        }
      }
      pass(Path::kDecode, 1 + random_.below(kMaxWindow));
    }
  }

  void use(int layer, Path path, const std::vector<int32_t>& choices, const SweepStep& step = {}) {
    tiers.expect(layer, path);
    const Placement placement = tiers.place(layer, path, choices, step);
    pull(layer, placement.fetches);
    std::map<int, size_t> slots;
    for (const ExpertFetch& fetch : placement.fetches) slots.emplace(fetch.expert, fetch.slot);
    for (const HeldExpert& held : placement.held) slots.emplace(held.expert, held.slot);
    ASSERT_EQ(slots.size(), placement.fetches.size() + placement.held.size());
    const std::set<int> chosen(choices.begin(), choices.end());
    ASSERT_EQ(placement.computes, slots.size() < chosen.size());
    if (placement.computes) check_computed(layer, path, choices, slots);

    // The next layer's experts arrive as early as they may.
    const std::vector moves(std::from_range, placement.moves);
    if (step) pull(layer + 1, tiers.fetch_ahead());
    for (const auto& [expert, slot] : slots) {
      ASSERT_TRUE(chosen.contains(expert) && holds(slot, layer, expert)) << layer << ", " << expert;
    }
    const size_t bytes = ExpertSize::of(experts_.source.layers[layer], card).on_card;
    for (const auto& [from, to] : moves) std::memcpy(&vram_.at(to), &vram_.at(from), bytes);
  }

  /// Checks what the map says of an expert by asking for it.
  void check_tier(int layer, int expert) {
    const Tier tier = tiers.map().tiers.at(layer * kExperts + expert);
    const ExpertTraffic before = tiers.traffic();
    use(layer, Path::kDecode, std::vector<int32_t>(kUsed, expert));
    const ExpertTraffic traffic = tiers.traffic().since(before);
    EXPECT_EQ(traffic.hits == 1, tier == Tier::kVram);
    if (tier == Tier::kDisk) EXPECT_GT(traffic.disk_bytes, 0);
    if (tier == Tier::kRam && traffic.disk_bytes > 0) {
      EXPECT_EQ(DirectFile::open(*experts_.source.files.front()), nullptr);
    }
  }

  /// As after a pass that failed.
  void lose_slots() {
    std::ranges::fill(vram_, std::byte{0});
    tiers.forget();
  }

  FakeCard card;
  Plan plan;
  ExpertTiers tiers;

 private:
  static constexpr Shape kShape{.width = kWidth, .experts = {kExperts, kUsed, kHidden}};

  Plan plan_for(const Experts& experts, const OffloadOptions& options) const {
    Footprint model{.shape = kShape, .trained_context = 1024};
    for (const ExpertStacks& stacks : experts.source.layers) {
      model.experts.push_back(ExpertSize::of(stacks, card));
      model.weight_bytes += kExperts * model.experts.back().on_card;
    }
    return make_plan(model, {.rows = kPromptRows, .offload = options}, card,
                     {.device_bytes = size_t{1} << 30, .ram_bytes = size_t{16} << 30});
  }

  void pull(int layer, std::span<const ExpertFetch> fetches) {
    std::set<int> pulled;
    for (const ExpertFetch& fetch : fetches) {
      ASSERT_TRUE(pulled.insert(fetch.expert).second);
      ASSERT_EQ(fetch.slot % kSlotAlignment, 0);
      size_t to = fetch.slot;
      for (int m = 0; m < 3; ++m) {
        const size_t bytes = experts_.original(layer, 0, m).bytes();
        ASSERT_EQ(reinterpret_cast<uintptr_t>(fetch.from[m]) % ExpertFetch::kAlignment, 0);
        ASSERT_TRUE(card.can_read(fetch.from[m], bytes));
        ASSERT_TRUE(to >= own_.first && to + bytes <= own_.second);
        std::memcpy(&vram_[std::exchange(to, to + bytes)], fetch.from[m], bytes);
      }
    }
    for (const ExpertFetch& fetch : fetches) ASSERT_TRUE(holds(fetch.slot, layer, fetch.expert));
  }

  bool holds(size_t slot, int layer, int expert) const {
    for (int m = 0; m < 3; ++m) {
      const Matrix matrix = experts_.original(layer, expert, m);
      if (std::memcmp(&vram_.at(slot), matrix.data, matrix.bytes()) != 0) return false;
      slot += matrix.bytes();
    }
    return true;
  }

  void check_computed(int layer, Path path, const std::vector<int32_t>& choices,
                      const std::map<int, size_t>& slots) {
    std::vector<CodeGroup> input(choices.size() / kUsed * kWidth / kGroup, {{}, 0.01F, 0, {}});
    for (CodeGroup& group : input) {
      for (int8_t& code : group.codes) code = static_cast<int8_t>(random_.below(255) - 127);
    }
    std::vector<float> out(choices.size() * kWidth);
    std::vector<float> expected(out.size());
    tiers.compute(input, out.data());
    for (size_t i = 0; i < choices.size(); ++i) {
      if (slots.contains(choices[i])) continue;
      const cpu::ExpertUse use{&input[i / kUsed * kWidth / kGroup], &expected[i * kWidth]};
      cpu::ExpertTask task{{}, {&use, 1}};
      for (int m = 0; m < 3; ++m) task.matrices[m] = experts_.original(layer, choices[i], m);
      kernels_.run({&task, 1}, path);
    }
    ASSERT_EQ(out, expected);
  }

  const Experts& experts_;
  std::vector<std::byte> vram_;
  std::pair<size_t, size_t> own_;  // the part that is not borrowed
  std::vector<RoutingTrace> traces_;
  Random random_{5};
  ThreadPool pool_{1};
  cpu::Experts kernels_{pool_};
};

class Tiers : public testing::Test {
 protected:
  Experts experts;
};

TEST_F(Tiers, SupplyTheRightBytesWhateverTheOptions) {
  constexpr size_t kRamBytes = 2 << 20;  // a little more than all take
  Random random(1);
  const auto one_of = [&]<class T>(std::initializer_list<T> values) {
    return values.begin()[random.below(static_cast<int>(values.size()))];
  };
  for (int trial = 0; trial < 80 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const size_t some_ram = random.below(kRamBytes);
    const OffloadOptions options{
        .cache_experts = one_of({0, random.below(kAll), random.below(kAll), kAll}),
        .ram_bytes =
            one_of.operator()<std::optional<size_t>>({std::nullopt, 0, some_ram, some_ram}),
        .mmap = random.below(4) == 0,
        .pcie_share =
            one_of.operator()<std::optional<float>>({std::nullopt, 0, random.uniform(), 1}),
        .threads = 1 + random.below(8) / 7};
    Machine machine(experts, options, one_of({SIZE_MAX, size_t{0}, some_ram / 2}));
    machine.converse(8);
    machine.borrow();
    machine.converse(4);
    machine.borrow();
    machine.converse(4);
    machine.lose_slots();
    machine.converse(5);
  }
}

TEST_F(Tiers, NeverMissWhenTheCardHoldsAll) {
  Machine machine(experts, {.cache_experts = kAll, .threads = 1});
  machine.converse(30);
  const ExpertTraffic traffic = machine.tiers.traffic();
  EXPECT_EQ(traffic.passes, 30);
  EXPECT_GE(traffic.hits, 30 * kLayers * kUsed);
  EXPECT_EQ(traffic.misses, 0);
}

TEST_F(Tiers, KeepWhatTheyFetch) {
  Machine machine(experts, {.cache_experts = 0, .pcie_share = 1, .threads = 1});
  machine.lose_slots();
  for (int i = 0; i < 2; ++i) machine.use(0, Path::kDecode, {21, 22, 23, 23, 21, 22});
  const ExpertTraffic traffic = machine.tiers.traffic();
  EXPECT_EQ(traffic.misses, 3);
  EXPECT_EQ(traffic.hits, 3);
  EXPECT_EQ(traffic.link_bytes, 9 * experts.original(0, 0, 0).bytes());
}

TEST_F(Tiers, StartDecodingWithWhatThePromptChose) {
  Machine machine(experts, {.cache_experts = kAll / 2, .pcie_share = 1, .threads = 1});
  const std::vector<int32_t> choices = {21, 22, 23};
  for (const Path path : {Path::kPrompt, Path::kDecode}) {
    for (int layer = 0; layer < kLayers; ++layer) machine.use(layer, path, choices);
  }
  EXPECT_EQ(machine.tiers.traffic().misses, 0);
}

TEST_F(Tiers, FetchAnExpertOnceInASweepAndKeepWhatItsEndChose) {
  Machine machine(experts, {.cache_experts = kAll / 2, .threads = 1});
  machine.lose_slots();
  machine.sweep(3);
  size_t all = 0;
  for (const ExpertStacks& stacks : experts.source.layers)
    all += kExperts * ExpertSize::of(stacks, machine.card).file_bytes();
  EXPECT_LE(machine.tiers.traffic().prompt_link_bytes, all);

  const std::vector<int32_t> choices = {21, 22, 23};
  const std::vector rows(std::from_range,
                         std::views::repeat(choices, kPromptRows) | std::views::join);
  for (int layer = 0; layer < kLayers; ++layer)
    machine.use(layer, Path::kPrompt, rows, {kPromptRows, 0, layer, layer + 1 == kLayers});
  for (int layer = 0; layer < kLayers; ++layer) machine.use(layer, Path::kDecode, choices);
  EXPECT_EQ(machine.tiers.traffic().misses, 0);
}

TEST_F(Tiers, DoNotLetAPromptPushOutWhatItsLaterLayersChoose) {
  Machine machine(experts, {.cache_experts = kAll / 3, .pcie_share = 1, .threads = 1});
  const ExpertMap before = machine.tiers.map();
  std::vector<int32_t> all(kExperts);
  std::ranges::iota(all, 0);
  machine.use(0, Path::kPrompt, all);
  const ExpertMap after = machine.tiers.map();
  EXPECT_THAT(std::span(after.tiers).subspan(kExperts),
              testing::ElementsAreArray(std::span(before.tiers).subspan(kExperts)));
}

TEST_F(Tiers, GiveTheLinkItsShareOfTheMisses) {
  for (const float share : {0.0F, 0.25F, 1.0F}) {
    Machine machine(experts, {.cache_experts = 0, .pcie_share = share, .threads = 1});
    RoutingTrace trace(kExperts, kUsed, 1);
    for (int i = 0; i < 100; ++i) {
      machine.lose_slots();
      machine.use(0, Path::kDecode, trace.next(2));
    }
    const ExpertTraffic traffic = machine.tiers.traffic();
    EXPECT_NEAR(static_cast<double>(traffic.link_bytes) / (traffic.link_bytes + traffic.cpu_bytes),
                share, 0.01);
  }
}

TEST_F(Tiers, ReadTheDiskOnlyForWhatRamLacks) {
  const auto disk_bytes = [&](std::optional<size_t> ram_bytes) {
    Machine machine(experts, {.cache_experts = 0, .ram_bytes = ram_bytes, .pcie_share = 0.5F});
    machine.converse(40);
    EXPECT_EQ(machine.card.pinned_bytes(), machine.plan.expert_ram.bytes);
    return machine.tiers.traffic().disk_bytes;
  };
  EXPECT_EQ(disk_bytes(std::nullopt), 0);
  EXPECT_GT(disk_bytes(2 << 20), 0);
  EXPECT_GT(disk_bytes(0), disk_bytes(2 << 20));
}

TEST_F(Tiers, MapWhereTheNextUseWillFindAnExpert) {
  Machine machine(
      experts, {.cache_experts = kAll / 3, .ram_bytes = 1 << 20, .pcie_share = 0.5F, .threads = 1});
  Random random(2);
  for (int i = 0; i < 200; ++i) {
    if (i % 20 == 0) machine.converse(3);
    machine.check_tier(random.below(kLayers), random.below(kExperts));
  }

  const ExpertMap map = machine.tiers.map();
  for (const Tier tier : {Tier::kVram, Tier::kRam, Tier::kDisk}) {
    EXPECT_EQ(map.in(tier).experts, std::ranges::count(map.tiers, tier));
  }
  EXPECT_GT(map.in(Tier::kVram).experts, 0);
  EXPECT_GT(map.in(Tier::kRam).experts, 0);
  machine.lose_slots();
  EXPECT_EQ(machine.tiers.map().in(Tier::kVram).file_bytes, 0);
}

TEST(ExpertMap, ShowsInRamWhatTheSystemHasCachedOfAFile) {
  // The file is a hole, of which the system caches only what is written.
  constexpr size_t kStride = size_t{16} << 20;
  const TempFolder folder;
  const RandomAccessFile writer(folder / "experts");
  writer.resize(4 * kStride);
  const MappedFile file(writer.path());
  std::vector<ExpertStacks> layers(2);
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    layers[layer].fill({{&file.bytes()[2 * layer * kStride], F32, 64, 64}, 2, kStride});
  }
  const size_t bytes = layers[0][0].first.bytes();
  writer.write(2 * kStride, std::vector(bytes, std::byte{1}));

  const ExpertMap map =
      ExpertMap::of(layers, [&](ExpertId expert) { return tier_in_file(layers, expert); });
  EXPECT_THAT(map.tiers, testing::ElementsAre(Tier::kDisk, Tier::kDisk, Tier::kRam, Tier::kDisk));
  EXPECT_EQ(map.per_layer, 2);
  EXPECT_EQ(map.in(Tier::kRam).file_bytes, 3 * bytes);
}

TEST_F(Tiers, NameAFileThatShrankAndThenRecover) {
  for (const bool mmap : {false, true}) {
    for (const float share : {0.0F, 1.0F}) {
      Machine machine(
          experts,
          {.cache_experts = 0, .ram_bytes = 0, .mmap = mmap, .pcie_share = share, .threads = 1});
      machine.converse(5);
      std::filesystem::resize_file(experts.path(1), 100'000);
      for (const Path path : {Path::kDecode, Path::kPrompt, Path::kDecode}) {
        EXPECT_THAT(refusal<Error>([&] { machine.pass(path, kMaxWindow); }), HasSubstr("shard1"));
      }
      experts.restore(1);
      machine.converse(10);
    }
  }
}

TEST_F(Tiers, StartWithTheRankingOfTheLastRun) {
  const TempFolder folder;
  const OffloadOptions options{.cache_experts = kAll / 2,
                               .pcie_share = 1,
                               .threads = 1,
                               .ranking_file = folder / "new" / "ranking"};
  const auto misses = [&] {
    Machine machine(experts, options);
    for (int layer = 0; layer < kLayers; ++layer) machine.use(layer, Path::kDecode, {21, 22, 23});
    return machine.tiers.traffic().misses;
  };
  EXPECT_EQ(misses(), kLayers * kUsed);
  EXPECT_EQ(misses(), 0);
  write_file(options.ranking_file, "something else");
  EXPECT_EQ(misses(), kLayers * kUsed);
  EXPECT_EQ(misses(), 0);
}

}  // namespace
}  // namespace lode::test
