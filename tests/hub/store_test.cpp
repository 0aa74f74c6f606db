#include "hub/store.hpp"

#include <gmock/gmock.h>

#include <cstdlib>

#include "base/sha256.hpp"
#include "formats/gguf.hpp"
#include "hub/catalogue.hpp"
#include "hub/checkpoints.hpp"
#include "hub/mock_hub.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"

namespace lode::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Download, KeepsTheTokenFromOtherHosts) {
  const TempFolder folder;
  const MockHub storage([](const std::string&) { return MockHub::reply(200, "weights"); });
  for (const std::string host : {"localhost", "127.0.0.1"}) {  // the port differs for both
    const MockHub hub([&](const std::string&) {
      return MockHub::reply(302, "moved", "Location: " + storage.url(host) + "/blob\r\n");
    });
    Hub{hub.url(), "secret"}.download("owner/name", "file", folder / host);
    EXPECT_EQ(read_file(folder / host), "weights");
    EXPECT_THAT(hub.heard(), HasSubstr("GET /owner/name/resolve/main/file "));
    EXPECT_THAT(hub.heard(), HasSubstr("Authorization: Bearer secret"));
  }
  EXPECT_THAT(storage.heard(), Not(HasSubstr("secret")));
}

TEST(Download, LeavesNoFileAfterAFailure) {
  const TempFolder folder;
  const MockHub hub([](const std::string& path) {
    std::string reply = MockHub::reply(path.ends_with("gated") ? 403 : 200, "weights");
    reply.pop_back();
    return reply;
  });
  const auto why = [&](const std::string& file) {
    return refusal<Error>([&] { Hub{hub.url(), ""}.download("a/b", file, folder / file); });
  };
  EXPECT_THAT(why("gated"), HasSubstr("Set HF_TOKEN"));
  EXPECT_THAT(why("cut"), HasSubstr("Check the connection"));
  EXPECT_TRUE(is_empty(folder.path()));
}

TEST(Pull, ChecksAndConvertsTheDownload) {
  const TempFolder published;
  const TempFolder store;
  TinyCheckpoint(TinyModel::of(Arch::kLlama)).write(published.path());
  const MockHub hub([&](const std::filesystem::path& path) {
    return MockHub::reply(200, read_file(published / path.filename()));
  });
  CatalogueEntry entry = catalogue().front();
  const auto attempt = [&] { pull(entry, {hub.url(), ""}, store / "model.gguf"); };
  EXPECT_THAT(refusal(attempt), HasSubstr("expected the SHA-256"));
  EXPECT_TRUE(is_empty(store.path()));

  entry.files.back().sha256 = sha256(MappedFile(published / "model.safetensors").bytes());
  attempt();
  EXPECT_EQ(Gguf(store.path()).tensor("blk.0.attn_q.weight").type, WeightType::Q8_0);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(store.path()), {}), 1);
}

TEST(Store, ResolvesPathsNamesAndTheLastModel) {
  const TempFolder home;
  const MockHub hub([](const std::string&) { return MockHub::reply(404, ""); });
  setenv("XDG_DATA_HOME", home.path().c_str(), 1);
  setenv("XDG_STATE_HOME", home.path().c_str(), 1);
  setenv("HF_ENDPOINT", (hub.url() + "/").c_str(), 1);
  EXPECT_THAT(refusal([] { resolve_model("typo"); }), HasSubstr(std::string(kStarterModel)));
  EXPECT_THAT(refusal<Error>([] { resolve_model(""); }), HasSubstr(hub.url() + "/HuggingFaceTB/"));

  const auto starter = home / "lode/models/smollm2-135m.gguf";
  const auto own = home / "own.gguf";
  write_file(starter, "");
  write_file(own, "");
  EXPECT_EQ(resolve_model(""), starter);
  EXPECT_EQ(resolve_model(own.string()), own);
  remember_model(own);
  EXPECT_EQ(resolve_model(""), own);
  EXPECT_EQ(resolve_model(kStarterModel), starter);
  remove(own);
  EXPECT_EQ(resolve_model(""), starter);
}

}  // namespace
}  // namespace lode::test
