// The only file that includes CLI11, which is slow to compile. It splits the words and prints the
// help; the options check their own values.
#include "cli/parser.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "base/strings.hpp"
#include "base/terminal.hpp"
#include "cli/config_file.hpp"
#include "cli/reference_page.hpp"

namespace lode::cli {
namespace {

constexpr size_t kHelpColumn = 36;

/// Declares options to CLI11, and afterwards tells which were given.
class Declared {
 public:
  Declared(CLI::App& app, std::span<const Option> options) {
    for (const Option& option : options) entries_.emplace_back(&option, declare(app, option));
  }

  std::vector<Argument> arguments() const {
    std::vector<Argument> given;
    for (const auto& [option, parsed] : entries_) {
      if (parsed->count() > 0) given.push_back({option, parsed->results()});
    }
    return given;
  }

 private:
  static const CLI::Option* declare(CLI::App& app, const Option& option) {
    const std::string help = option.help + (option.is_required ? " (required)" : "");
    CLI::Option* parsed = nullptr;
    if (option.value.empty() && !option.is_positional()) {
      parsed = app.add_flag(option.name)->description(help);
    } else {
      parsed = app.add_option(option.name, CLI::callback_t(), help)->expected(1);
      if (!option.is_positional()) {
        parsed->type_name(option.value)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
      }
    }
    if (!option.group.empty() && !option.is_positional()) parsed->group(option.group);
    if (option.is_hidden) parsed->group("");
    return parsed;
  }

  std::vector<std::pair<const Option*, const CLI::Option*>> entries_;
};

/// What the first word that CLI11 could not place may have been meant to be.
std::string suggestion(const CLI::App& app) {
  const std::vector<std::string> strays = app.remaining(/*recurse=*/true);
  const auto called = app.get_subcommands();
  std::vector<std::string> known;
  if (called.empty()) {
    for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
  } else {
    for (const CLI::Option* option : called[0]->get_options()) known.push_back(option->get_name());
  }
  return strays.empty() ? "" : did_you_mean(strays.front(), known);
}

void apply(std::span<const Argument> arguments) {
  for (const auto& [option, values] : arguments) {
    try {
      for (const std::string& value : values) option->set(value);
    } catch (const UsageError& error) {
      fail<UsageError>("{}: {}", option->long_name(), error.what());
    }
  }
}

bool names(std::span<const Argument> arguments, const Option& option) {
  return std::ranges::contains(arguments, &option, &Argument::option);
}

/// Sets the options that were given, and from the configuration file those that were not.
void configure(const Command& command, std::vector<Argument> arguments,
               const std::filesystem::path& config, std::span<const Command> commands) {
  if (!config.empty()) {
    std::vector<Argument> stored = read_config_file(config, command, commands);
    std::erase_if(stored, [&](const Argument& one) { return names(arguments, *one.option); });
    arguments.insert(arguments.begin(), stored.begin(), stored.end());  // a synonym overrides too
  }
  for (const Option& option : command.options) {
    if (option.is_required && !names(arguments, option)) {
      fail<UsageError>("{} is missing: see 'lode {} --help'", option.long_name(), command.name);
    }
  }
  apply(arguments);
}

}  // namespace

Option config_option(std::filesystem::path& target) {
  return option("--config", "FILE", "A JSON object of options, which the command line overrides",
                target);
}

const Command* parse_command_line(std::span<const Command> commands,
                                  std::vector<std::string> words) {
  CLI::App app("Lode runs and serves Qwen3.8-Flash-Next and its relatives.", "lode");
  app.allow_windows_style_options(false);  // or a word such as /tmp would be one
  app.get_formatter()->column_width(kHelpColumn);
  app.require_subcommand(0, 1);
  const CLI::Option* version = app.add_flag("--version")->description("Print the version");
  const CLI::Option* reference =
      app.add_flag("--reference")->description("Print all commands and options as Markdown");

  std::filesystem::path config;
  const Option config_file = config_option(config);
  std::vector<Declared> own;
  std::vector<Declared> shared;
  for (const Command& command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
    own.emplace_back(subcommand, command.options);
    shared.emplace_back(subcommand, std::span(&config_file, 1));
  }

  try {
    std::ranges::reverse(words);  // as CLI11 takes them
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    write_output(app.help());
    return nullptr;
  } catch (const CLI::ParseError& error) {
    const auto called = app.get_subcommands();
    fail<UsageError>("{}.{} See 'lode {}--help'", error.what(), suggestion(app),
                     called.empty() ? "" : called[0]->get_name() + " ");
  }
  if (version->count() + reference->count() > 0) {
    write_output(version->count() > 0 ? "lode " LODE_VERSION "\n" : reference_page(commands));
    return nullptr;
  }

  for (size_t i = 0; i < commands.size(); ++i) {
    if (!app.got_subcommand(commands[i].name)) continue;
    apply(shared[i].arguments());
    configure(commands[i], own[i].arguments(), config, commands);
    return &commands[i];
  }
  fail<UsageError>("a subcommand is missing\n\n{}", app.help());
}

void parse_option_text(std::string_view owner, std::span<const Option> options,
                       const std::string& text) {
  CLI::App app;
  app.allow_windows_style_options(false);
  app.set_help_flag();
  const Declared declared(app, options);
  try {
    app.parse(text, /*program_name_included=*/false);
  } catch (const CLI::ParseError& error) {
    fail<UsageError>("{}: {}", owner, error.what());
  }
  apply(declared.arguments());
}

}  // namespace lode::cli
