#include <gmock/gmock.h>

#include <algorithm>

#include "base/file.hpp"
#include "base/log.hpp"
#include "base/memory.hpp"
#include "base/shared_library.hpp"
#include "support/errors.hpp"
#include "support/folders.hpp"
#include "support/random.hpp"

namespace lode::test {
namespace {

using testing::HasSubstr;

TEST(MappedFile, MapsAndReadsTheSameBytes) {
  const TempFolder folder;
  const auto bytes = Random(1).bytes(100'000);
  write_file(folder / "data", bytes);
  const MappedFile file(folder / "data");
  file.release(file.bytes().subspan(5000, 50'000));
  EXPECT_TRUE(std::ranges::equal(file.bytes(), bytes));

  std::vector<std::byte> part(1000);
  file.read(99'000, part);
  EXPECT_TRUE(std::ranges::equal(part, std::span(bytes).last(1000)));
  EXPECT_THAT(refusal<Error>([&] { file.read(99'001, part); }), HasSubstr("ends at byte 100000"));
}

TEST(MappedFile, ReleaseLeavesOtherMemoryAlone) {
  const TempFolder folder;
  write_file(folder / "data", "text");
  const Pages pages(8192);
  pages.as<int>()[0] = 7;
  MappedFile(folder / "data").release(pages.as<std::byte>());
  EXPECT_EQ(pages.as<int>()[0], 7);
}

TEST(MappedFileDeathTest, OneThatShrinksEndsInAMessage) {
  const TempFolder folder;
  write_file(folder / "other", "text");
  write_file(folder / "weights", Random(1).bytes(100'000));
  const MappedFile other(folder / "other");
  const MappedFile file(folder / "weights");
  resize_file(file.path(), 10);
  const auto read_the_end = [&] {
    report_lost_mappings();
    return *static_cast<const volatile std::byte*>(&file.bytes().back());
  };
  EXPECT_EXIT(read_the_end(), testing::ExitedWithCode(1), "weights can no longer be read");
}

TEST(Files, RefuseWhatIsNoFile) {
  const TempFolder folder;
  EXPECT_THAT(refusal([&] { MappedFile{folder.path()}; }), HasSubstr("expected a regular file"));
  EXPECT_THAT(refusal([&] { read_file(folder.path()); }), HasSubstr("Is a directory"));
  EXPECT_THAT(refusal([&] { write_file(folder.path(), ""); }), HasSubstr("found a folder"));
  EXPECT_THAT(refusal([&] { write_file(folder / "a/b", ""); }), HasSubstr("No such file"));
}

TEST(AtomicFile, AppearsOnlyOnCommit) {
  const TempFolder folder;
  const auto bytes = Random(1).bytes(10);
  AtomicFile(folder / "dropped").append(bytes);
  EXPECT_TRUE(is_empty(folder.path()));

  AtomicFile file(folder / "kept");
  file.append(bytes);
  EXPECT_FALSE(exists(folder / "kept"));
  file.commit();
  EXPECT_EQ(file_size(folder / "kept"), 10U);
}

TEST(Pages, TakeRamOnlyWhereWritten) {
  constexpr size_t kWritten = 64 << 20;
  const size_t before = peak_resident_bytes();
  const Pages pages(32 * kWritten);
  EXPECT_EQ(pages.as<char>().back(), 0);
  std::fill_n(pages.as<char>().begin(), kWritten, 1);
  EXPECT_GE(peak_resident_bytes(), kWritten);
  EXPECT_LT(peak_resident_bytes(), before + 8 * kWritten);
}

TEST(FreeRam, IsTheLeastThatTheMachineAndEachGroupLeave) {
  const TempFolder root;
  const auto put = [&](const std::string& path, std::string_view text) {
    create_directories((root / path).parent_path());
    write_file(root / path, text);
  };
  put("proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 800 kB\n");
  put("proc/self/cgroup", "0::/outer/inner\n");
  put("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  EXPECT_EQ(free_ram_bytes(root.path()), 800U * 1024);

  put("sys/fs/cgroup/outer/memory.max", "5000\n");
  put("sys/fs/cgroup/outer/memory.current", "3000\n");
  put("sys/fs/cgroup/outer/memory.stat", "anon 2300\nactive_file 200\ninactive_file 500\n");
  EXPECT_EQ(free_ram_bytes(root.path()), 2700U);

  put("proc/self/cgroup", "4:memory:/container\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  put("sys/fs/cgroup/memory/memory.usage_in_bytes", "1200\n");
  EXPECT_EQ(free_ram_bytes(root.path()), 0U);
}

TEST(SharedLibrary, FindsFunctionsOrSaysWhatIsMissing) {
  EXPECT_FALSE(SharedLibrary::open("libnot-installed.so"));
  const auto math = SharedLibrary::open("libm.so.6");
  ASSERT_TRUE(math);
  EXPECT_EQ(math->function<double(double)>("sqrt")(9), 3);
  EXPECT_THAT(refusal<Error>([&] { math->function<void()>("absent"); }), HasSubstr("absent"));
}

TEST(Log, FormatsBytes) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(format_bytes(28'800'138'240), "26.8 GiB");
}

}  // namespace
}  // namespace lode::test
