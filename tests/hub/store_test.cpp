// tests/python/test_pull.py has the cases that need the whole program.
#include "hub/store.hpp"

#include <gmock/gmock.h>

#include <random>

#include "base/sha256.hpp"
#include "formats/gguf.hpp"
#include "hub/checkpoints.hpp"
#include "hub/download.hpp"
#include "hub/mock_hub.hpp"
#include "hub/suitability.hpp"
#include "memory/fake_card.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"

namespace lode::test {
namespace {

using testing::HasSubstr;
using testing::Not;
using Request = MockHub::Request;

RemoteFile published(const std::string& path, std::string_view contents) {
  return {"owner/repo", "abc", path, contents.size(), sha256(contents)};
}

Hub hub_at(const MockHub& server) {
  return {.endpoint = server.url(), .token = "secret", .first_pause = {}, .piece_bytes = 1000};
}

class Download : public testing::Test {
 protected:
  Download() {
    for (char& letter : weights) letter = static_cast<char>(random());
  }

  void from(const MockHub& server) const {
    download(hub_at(server), published("m", weights), to, "");
  }

  std::mt19937 random{1};
  std::string weights = std::string(9500, 0);
  TempFolder folder;
  std::filesystem::path to = folder / "m";
};

TEST_F(Download, KeepsTheTokenFromOtherHosts) {
  const MockHub storage([&](const Request& request) { return request.part_of(weights); });
  for (const std::string host : {"localhost", "127.0.0.1"}) {  // the port differs for both
    const MockHub hub([&](const Request&) {
      return MockHub::reply(302, "moved", "Location: " + storage.url(host) + "/blob\r\n");
    });
    from(hub);
    EXPECT_EQ(read_file(to), weights);
    EXPECT_THAT(hub.heard(), HasSubstr("GET /owner/repo/resolve/abc/m "));
    EXPECT_THAT(hub.heard(), HasSubstr("Authorization: Bearer secret"));
  }
  EXPECT_THAT(storage.heard(), Not(HasSubstr("secret")));
}

TEST_F(Download, SurvivesAnyMixOfCutsAndBusyAnswers) {
  for (const bool ranges : {true, false}) {
    const MockHub hub([&](const Request& request) {
      const std::string whole = ranges ? request.part_of(weights) : MockHub::reply(200, weights);
      const auto fate = random() % 6;
      if (fate == 0) return MockHub::reply(random() % 2 == 0 ? 429 : 503, "busy");
      return fate == 1 ? whole.substr(0, whole.size() - 1 - random() % 400) : whole;
    });
    for (int round = 0; round < 10; ++round) {
      from(hub);
      EXPECT_EQ(read_file(to), weights);
      remove(to);
      EXPECT_TRUE(is_empty(folder.path()));
    }
  }
}

TEST_F(Download, SurvivesACutAmongTheHeaders) {
  int answers = 0;
  const MockHub hub([&](const Request& request) {
    const std::string whole = request.part_of(weights);
    return answers++ == 1 ? whole.substr(0, whole.find("Content-Length")) : whole;
  });
  from(hub);
  EXPECT_EQ(read_file(to), weights);
}

TEST_F(Download, GoesOnFromTheByteWhereItGaveUp) {
  int answers = 0;
  const MockHub dying([&](const Request& request) {
    const std::string whole = request.part_of(weights);
    return answers++ == 0 ? whole.substr(0, whole.size() - 300) : "";
  });
  EXPECT_THAT(refusal<Error>([&] { from(dying); }), HasSubstr("try again, which resumes"));
  EXPECT_FALSE(exists(to));

  const MockHub hub([&](const Request& request) { return request.part_of(weights); });
  from(hub);
  EXPECT_EQ(read_file(to), weights);
  EXPECT_THAT(hub.heard(), HasSubstr("bytes=700-999"));
}

TEST_F(Download, KeepsNothingOfOtherContents) {
  const std::string flipped = weights.substr(1) + "x";
  for (const std::string& sent : {flipped, weights + "x", weights.substr(1)}) {
    for (const bool ranges : {true, false}) {
      const MockHub hub([&](const Request& request) {
        return ranges ? request.part_of(sent) : MockHub::reply(200, sent);
      });
      EXPECT_THAT(refusal([&] { from(hub); }),
                  HasSubstr(sent == flipped ? "expected the SHA-256" : "to have 9500 bytes"));
      EXPECT_TRUE(is_empty(folder.path()));
    }
  }
}

TEST(Store, ConvertsACheckpointAndKeepsOnlyTheResult) {
  const TempFolder source;
  const TempFolder root;
  TinyCheckpoint(TinyModel::of(Arch::kLlama)).write(source.path());
  Release release{"tiny", {}, WeightType::Q8_0};
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(source.path())) {
    release.files.push_back(published(path.filename(), read_file(path)));
  }
  const MockHub server([&](const Request& request) {
    return request.part_of(read_file(source / std::filesystem::path(request.path()).filename()));
  });

  const Store store(root.path());
  const auto path = store.pull(release, {.endpoint = server.url()});
  EXPECT_EQ(Gguf(path).tensor("blk.0.attn_q.weight").type, WeightType::Q8_0);
  EXPECT_EQ(store.path_of("tiny"), path);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path.parent_path()), {}), 2);
  EXPECT_TRUE(store.remove(*store.find("tiny")));
  EXPECT_TRUE(is_empty(root.path()));
}

/// Takes 1 GB to work on any context.
class Imagined : public Device {
 public:
  std::string name() const override { return "imagined"; }
  size_t free_bytes() const override { return 0; }
  int prompt_rows() const override { return 512; }
  size_t working_bytes(const Shape&, const Capacity&) const override { return 1e9; }
  size_t weight_bytes(const Matrix& weights, Use) const override { return weights.bytes(); }
  std::unique_ptr<Backend> open(const Shape&, const Capacity&) override { return nullptr; }
};

TEST(Catalogue, TheDefaultIsTheBestModelThatFitsAndIsFastEnough) {
  const Imagined device;
  const auto host = [&](double free_gb, double gb_a_second) {
    return Host{&device, {static_cast<size_t>(free_gb * 1e9)}, gb_a_second * 1e9};
  };
  const auto best = [](const std::vector<Host>& hosts) { return best_model(hosts).release.name; };
  EXPECT_EQ(best({host(12, 500)}), kStarterModel);
  EXPECT_EQ(best({host(25, 1000)}), "qwen3.6-35b:ud-q4_k_xl");
  EXPECT_EQ(best({host(34, 1800)}), "qwen3.6-35b:ud-q4_k_xl");  // the Coder fits too
  EXPECT_EQ(best({host(84, 3000)}), "flash-next:ud-iq4_xs");
  EXPECT_EQ(best({host(120, 30)}), kStarterModel);
  EXPECT_EQ(best({host(12, 500), host(60, 50)}), "qwen3.6-35b:q8_0");
  EXPECT_EQ(best({host(25, 1000), host(120, 100)}), "qwen3.6-35b:ud-q4_k_xl");
}

TEST(Catalogue, ASmallCardGetsTheBestModelWhoseExpertsFitTheRam) {
  const FakeCard card;
  const auto best = [&](size_t ram_gib) {
    const Host host{&card, {.device_bytes = size_t{11} << 30, .ram_bytes = ram_gib << 30}, 600e9};
    return best_model({&host, 1}).release.name;
  };
  EXPECT_EQ(best(5), kStarterModel);
  EXPECT_THAT(best(20), testing::StartsWith("qwen3.6-35b:"));
  EXPECT_THAT(best(29), testing::StartsWith("flash-next:"));
  EXPECT_EQ(best(120), "flash-next:ud-q4_k_xl");
}

TEST(Catalogue, PinsEveryFile) {
  for (const CatalogueEntry& entry : catalogue()) {
    EXPECT_EQ(find_in_catalogue(entry.release.name), &entry);
    EXPECT_LT(entry.outline.dense_bytes, 7e9) << entry.release.name;
    const auto is_tower = [](const RemoteFile& file) { return file.name().starts_with("mmproj"); };
    EXPECT_EQ(std::ranges::count_if(entry.release.files, is_tower),
              entry.release.name == kStarterModel ? 0 : 1);
    for (const RemoteFile& file : entry.release.files) {
      EXPECT_THAT(file.revision, testing::MatchesRegex("[0-9a-f]{40}"));
      EXPECT_THAT(file.sha256, testing::MatchesRegex("[0-9a-f]{64}"));
    }
  }
}

}  // namespace
}  // namespace lode::test
