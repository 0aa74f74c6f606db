// Hands the tiny models to tests and tools in other languages.
//
//     write_tiny_model               lists the fixtures, each with the name of its recording
//     write_tiny_model NAME FOLDER   writes one, and prints the path of its first file
#include "base/log.hpp"
#include "support/tiny_tower.hpp"

int main(int count, char** arguments) try {
  namespace test = lode::test;
  const test::ImageFixture& seeing = test::image_fixture();
  if (count == 3) {
    std::filesystem::create_directories(arguments[2]);
    const auto path = arguments[1] == seeing.name
                          ? seeing.write(arguments[2])
                          : test::fixture(arguments[1]).model.write(arguments[2]);
    fmt::print("{}\n", path.string());
  } else {
    for (const auto& each : test::fixtures()) fmt::print("{} {}\n", each.name, each.recording);
    fmt::print("{} {}\n", seeing.name, seeing.recording);
  }
  return 0;
} catch (const std::exception& error) {
  lode::log_line(error.what());
  return 1;
}
