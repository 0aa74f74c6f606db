#include "formats/safetensors.hpp"

#include <gmock/gmock.h>

#include "support/errors.hpp"
#include "support/folders.hpp"

namespace lode::test {
namespace {

TEST(Safetensors, RefusesSizesThatAreNoWholeNumbers) {
  const TempFolder folder;
  const auto open = [&](std::string_view extent, std::string_view end) {
    const std::string header = fmt::format(
        R"({{"a":{{"dtype":"F32","shape":[0,{}],"data_offsets":[0,{}]}}}})", extent, end);
    std::string length(8, '\0');
    length[0] = static_cast<char>(header.size());
    write_file(folder / "model.safetensors", length + header);
    return Safetensors(folder.path()).tensors().size();
  };
  EXPECT_EQ(open("3", "0"), 1);
  for (const char* number : {"-6.16", "0.5", "-1", "1e30", "18446744073709551615"}) {
    EXPECT_THAT(refusal([&] { open(number, "0"); }), testing::HasSubstr("no whole number"));
    EXPECT_THAT(refusal([&] { open("3", number); }), testing::HasSubstr("no whole number"));
  }
}

}  // namespace
}  // namespace lode::test
