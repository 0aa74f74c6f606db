#include <gmock/gmock.h>

#include <algorithm>
#include <cstring>

#include "formats/gguf_writer.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"

namespace lode::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

const std::vector<TensorInfo> kTensors = {{"vector", WeightType::F32, {5}},
                                          {"matrix", WeightType::Q4_0, {64, 3}},
                                          {"stack", WeightType::BF16, {8, 2, 4}}};

std::vector<std::byte> contents(const TensorInfo& info) {
  return Random(1, info.name).bytes(info.bytes());
}

GgufWriter sample() {
  GgufWriter writer;
  Metadata& keys = writer.metadata;
  keys.set_string("name", "café");
  keys.set_integer("small", -3, ValueType::kI8);
  keys.set_integer("count", 4'000'000'000);
  keys.set_boolean("flag", true);
  keys.set_real("epsilon", 0.25);
  keys.set_integers("wide", {23703573157769, -1}, ValueType::kU64);
  keys.set_integers("none", {});
  keys.set_strings("words", {"a", "", "b\n"});
  keys.set("doubles", {ValueType::kF64, true, MetadataValue::Reals{0.1, 2}});
  for (const TensorInfo& info : kTensors) writer.add(info, contents(info));
  return writer;
}

void expect_sample(const Gguf& file) {
  EXPECT_EQ(file.metadata().string("name"), "café");
  ASSERT_EQ(file.tensors().size(), kTensors.size());
  for (const TensorInfo& info : kTensors) {
    const Tensor& tensor = file.tensor(info.name);
    EXPECT_EQ(tensor.type, info.type);
    EXPECT_EQ(tensor.shape, info.shape);
    EXPECT_TRUE(std::ranges::equal(tensor.data(), contents(info))) << info.name;
  }
}

std::string refusal_of(const fs::path& path) {
  return refusal([&] { const Gguf file(path); });
}

class GgufTest : public testing::Test {
 protected:
  /// Why the sample is refused with `value` written `skip` bytes after the text `marker`.
  std::string refusal_with(std::string_view marker, size_t skip, auto value) {
    std::string damaged = bytes;
    std::memcpy(&damaged[damaged.find(marker) + marker.size() + skip], &value, sizeof value);
    write_file(path, damaged);
    return refusal_of(path);
  }

  TempFolder folder;
  fs::path path = sample().write(folder / "model.gguf");
  std::string bytes = read_file(path);
};

TEST_F(GgufTest, ReadsWhatWasWritten) {
  const Gguf file(path);
  expect_sample(file);
  EXPECT_TRUE(file.metadata().entries() == sample().metadata.entries());
  EXPECT_EQ(file.find("other"), nullptr);
  EXPECT_THAT(refusal([&] { file.tensor("other"); }), HasSubstr("lacks the tensor other"));

  const Tensor& stack = file.tensor("stack");
  EXPECT_EQ(stack.matrix().rows, 8);
  EXPECT_EQ(stack.stack().count, 4);
  EXPECT_EQ(stack.stack()[3].data, stack.matrix().row(6));
}

TEST_F(GgufTest, MetadataIsTyped) {
  const Metadata keys = Gguf(path).metadata();
  EXPECT_EQ(keys.integer("small"), -3);
  EXPECT_EQ(keys.integer("count", 7), 4'000'000'000);
  EXPECT_EQ(keys.integer("absent", 7), 7);
  EXPECT_THAT(keys.integers("small"), ElementsAre(-3));
  EXPECT_THAT(refusal([&] { keys.real("absent"); }), HasSubstr("lacks the key absent"));
  EXPECT_THAT(refusal([&] { keys.integer("none"); }), HasSubstr("expected an integer, found []"));
  EXPECT_THAT(refusal([&] { keys.integer("words", 1); }), HasSubstr(R"(["a", "", "b\n"])"));
}

TEST_F(GgufTest, OpensASplitModelFromAnyShardOrItsFolder) {
  fs::rename(path, folder / "mtp.gguf");
  sample().write(path, 4);  // the first shard has no tensors
  for (int shard = 0; shard < 4; ++shard) expect_sample(Gguf(shard_path(path, shard, 4)));
  EXPECT_EQ(Gguf(folder.path()).path(), folder / "model-00001-of-00004.gguf");
}

TEST_F(GgufTest, NamesTheShardThatIsMissingOrMisplaced) {
  const fs::path first = sample().write(path, 3);
  const fs::path second = shard_path(path, 1, 3);
  fs::remove(second);
  EXPECT_THAT(refusal_of(first), AllOf(HasSubstr("shard 2 of 3"), HasSubstr(second.string())));
  fs::copy(shard_path(path, 2, 3), second);
  EXPECT_THAT(refusal_of(first), HasSubstr("its header makes it 3 of 3"));
  fs::rename(first, path);
  EXPECT_THAT(refusal_of(path), HasSubstr("its header makes it 1 of 3"));
}

TEST_F(GgufTest, AFolderMustHoldOneModel) {
  fs::copy(path, folder / "other.gguf");
  EXPECT_THAT(refusal_of(folder.path()), HasSubstr("Name one of: model.gguf other.gguf"));
  EXPECT_THAT(refusal_of(TempFolder().path()), HasSubstr("holds no .gguf model"));
  EXPECT_THAT(refusal_of(folder / "absent.gguf"), HasSubstr("No such file"));
}

TEST_F(GgufTest, RefusesEveryTruncation) {
  for (size_t size = bytes.size(); size-- > 0;) {
    fs::resize_file(path, size);
    ASSERT_THAT(refusal_of(path), HasSubstr("is truncated")) << size;
  }
}

TEST_F(GgufTest, NamesWhatIsCorrupt) {
  EXPECT_THAT(refusal_with("", 0, 'X'), HasSubstr("not a GGUF file"));
  EXPECT_THAT(refusal_with("GGUF", 0, uint32_t{9}), HasSubstr("found version 9"));
  EXPECT_THAT(refusal_with("GGUF", 4, UINT64_MAX), HasSubstr("at most 65536 tensors"));
  EXPECT_THAT(refusal_with("name", 0, uint32_t{13}), HasSubstr("value type"));
  EXPECT_THAT(refusal_with("name", 4, UINT64_MAX), HasSubstr("claims a field"));
  EXPECT_THAT(refusal_with("words", 8, uint64_t{1} << 40), HasSubstr("array items"));
  EXPECT_THAT(refusal_with("matrix", 0, uint32_t{5}), HasSubstr("at most 4 dimensions"));
  EXPECT_THAT(refusal_with("matrix", 4, uint64_t{48}), HasSubstr("Q4_0 needs a multiple of 32"));
  EXPECT_THAT(refusal_with("matrix", 12, uint64_t{1} << 62), HasSubstr("dimension 1"));
  EXPECT_THAT(refusal_with("matrix", 20, uint32_t{99}),
              HasSubstr("\"matrix\" has the unknown type 99"));
  EXPECT_THAT(refusal_with("matrix", 24, uint64_t{0}), HasSubstr("inside another"));
  EXPECT_THAT(refusal_with("matrix", 24, UINT64_MAX - 31), HasSubstr("has the offset"));
}

TEST_F(GgufTest, AnyDamageIsRefusedOrLeavesTensorsInsideTheFile) {
  Random random(7);
  int refused = 0;
  for (int trial = 0; trial < 400; ++trial) {
    std::string damaged = bytes;
    for (int i = 0; i <= trial % 3; ++i) {
      damaged[random.below(static_cast<int>(bytes.size()))] = static_cast<char>(random.bits());
    }
    write_file(path, damaged);
    try {
      const Gguf file(path);
      for (const Tensor& tensor : file.tensors()) {
        ASSERT_LE(tensor.offset + tensor.bytes(), damaged.size());
      }
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_F(GgufTest, AFailedWriteLeavesTheOldFile) {
  GgufWriter writer;
  writer.add(kTensors[0], std::vector<std::byte>(3));
  EXPECT_THAT(refusal<Error>([&] { writer.write(path); }), HasSubstr("expected 20 bytes"));
  EXPECT_EQ(read_file(path), bytes);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace lode::test
