#include "cli/config_file.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "base/strings.hpp"
#include "cli/strata_config.hpp"

namespace lode::cli {
namespace {

/// "--max-context", "max_context" and "MAX-CONTEXT" are one name.
std::string normalised(std::string name) {
  name.erase(0, name.find_first_not_of('-'));
  std::ranges::replace(name, '_', '-');
  return lower_case(name);
}

const Option* find_option(const Command& command, const std::string& key) {
  const auto found = std::ranges::find(command.options, normalised(key), [](const Option& option) {
    return normalised(option.long_name());
  });
  return found == command.options.end() ? nullptr : &*found;
}

/// As it would stand on the command line, where 4.0 is written 4.
std::string as_text(const Json& scalar) {
  if (scalar.is_number_float()) return fmt::format("{}", scalar.get<double>());
  return scalar.is_string() ? scalar.get<std::string>() : scalar.dump();
}

}  // namespace

std::vector<Argument> read_config_file(const std::filesystem::path& path, const Command& command,
                                       std::span<const Command> all) {
  Json config = parse_json(read_file(path), path.string());
  if (!config.is_object()) {
    reject(R"({} should hold an object such as {{"max-context": "64k"}}, but holds a JSON {})",
           path.string(), config.type_name());
  }
  if (is_strata_config(config)) {
    // It is a server's file, so only the server's options may be skipped without a word.
    const Command& server = *std::ranges::find(all, "serve", &Command::name);
    config = translate_strata_config(config, path, [&](const std::string& key) {
      return find_option(command, key) != nullptr || find_option(server, key) != nullptr;
    });
  }

  std::vector<Argument> arguments;
  for (const auto& entry : config.items()) {
    const std::string& key = entry.key();
    const Json& value = entry.value();
    if (std::ranges::none_of(all, [&](const Command& any) { return find_option(any, key); })) {
      fail<UsageError>("{} has the key '{}', which is no option: see 'lode {} --help'",
                       path.string(), key, command.name);
    }
    const Option* option = find_option(command, key);
    if (option == nullptr || value.is_null()) continue;

    Argument& argument = arguments.emplace_back(Argument{option, {}});
    const bool list = value.is_array() && option->is_repeatable;
    for (size_t i = 0; i < (list ? value.size() : 1); ++i) {
      const Json& item = list ? value[i] : value;
      if (item.is_structured()) {
        fail<UsageError>("{}: '{}' should be a string, a number or a boolean, but is an {}",
                         path.string(), key, item.type_name());
      }
      argument.values.push_back(as_text(item));
    }
  }
  return arguments;
}

}  // namespace lode::cli
