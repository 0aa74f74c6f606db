// How a subcommand is declared. Parsing, `--help`, `--config` and docs/commands.md all come from
// these declarations. To add a subcommand, write a file that defines its function, name that at the
// end of this header, and list it in commands.cpp:
//
//     Command greet_command() {
//       auto name = std::make_shared<std::string>("world");
//       return {.name = "greet",
//               .summary = "Say hello",
//               .options = {option("--name", "TEXT", "Whom to greet", *name)},
//               .run = [name] { fmt::print("Hello, {}\n", *name); }};
//     }
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <limits>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace lode::cli {

/// The program was called wrongly: exit status 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

struct Option {
  std::string name;   // "--long", "-s,--long", or in capitals for a positional argument
  std::string value;  // what the help calls the value, such as "FILE"; empty for a flag
  std::string help;   // without a full stop
  /// Stores a value, or throws a UsageError that says what it expected. A flag gets "true".
  std::function<void(const std::string&)> set;
  bool is_required = false;
  bool is_repeatable = false;
  bool is_hidden = false;  // from the help, the reference page and completion
  std::string group{};     // names a set of options that several commands share

  Option required() &&;
  bool is_positional() const { return !name.starts_with('-'); }
  /// Such as "--long" or "MODEL".
  std::string long_name() const { return name.substr(name.find(',') + 1); }
};

/// The lists end to end.
std::vector<Option> join(std::initializer_list<std::vector<Option>> lists);

struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  std::function<void()> run;  // throws on failure, and owns what the options refer to
};

// Each of these makes an option that stores its value in `target`.

Option flag(std::string name, std::string help, bool& target);
Option option(std::string name, std::string value, std::string help, std::string& target);
Option option(std::string name, std::string value, std::string help, std::filesystem::path& target);
/// May be given several times.
Option option(std::string name, std::string value, std::string help,
              std::vector<std::string>& target);

/// The number in `text`, which must lie in [least, most]. T is int, uint64_t or float.
template <class T>
T parse_number(const std::string& text, T least, T most);

/// `target` is a T or an optional one.
template <class T, class Target>
Option number(std::string name, std::string value, std::string help, Target& target, T least,
              T most = std::numeric_limits<T>::max()) {
  return {std::move(name), std::move(value), std::move(help),
          [&target, least, most](const std::string& text) {
            target = parse_number(text, least, most);
          }};
}

/// An option whose value is one of `words`. `set` gets the word's index.
Option choice(std::string name, std::vector<std::string> words, std::string help,
              std::function<void(size_t)> set);

template <class T>
Option choice(std::string name, const std::vector<std::pair<std::string, T>>& meanings,
              std::string help, T& target) {
  std::vector<std::string> words;
  words.reserve(meanings.size());
  for (const auto& meaning : meanings) words.push_back(meaning.first);
  return choice(std::move(name), std::move(words), std::move(help),
                [&target, meanings](size_t index) { target = meanings[index].second; });
}

/// Every subcommand, in the order of the help.
std::vector<Command> all_commands();

Command serve_command();
Command run_command();
Command logits_command();
Command tokenize_command();
Command perplexity_command();
Command bench_command();
Command verify_command();
Command inspect_command();
Command convert_command();
Command pull_command();
Command list_command();
Command rm_command();
Command connect_command();
Command plan_command();
Command doctor_command();
Command monitor_command();
Command completion_command();

}  // namespace lode::cli
