#include "cli/reference_page.hpp"

#include <map>

namespace lode::cli {
namespace {

constexpr std::string_view kTableHead = "\n| Option | Meaning |\n| --- | --- |\n";

std::string table_row(const Option& option) {
  std::string usage = option.name;
  if (!option.is_positional() && !option.value.empty()) usage += " " + option.value;
  std::string escaped;
  for (const char letter : usage) {
    escaped += letter == '|' ? "\\|" : letter == ',' ? ", " : std::string(1, letter);
  }
  return fmt::format("| `{}` | {} |\n", escaped, option.help);
}

std::string synopsis(const Command& command) {
  std::string text = "lode " + command.name;
  for (const Option& option : command.options) {
    if (option.is_positional()) {
      text += option.is_required ? " " + option.name : " [" + option.name + "]";
    } else if (option.is_required) {
      text += " " + option.long_name() + " " + option.value;
    }
  }
  return text;
}

}  // namespace

std::string reference_page(std::span<const Command> commands) {
  std::string page = "## Subcommands\n";
  std::map<std::string, std::string> shared_tables;
  for (const Command& command : commands) {
    page += fmt::format("\n### `{}`\n\n{}.\n{}", synopsis(command), command.summary, kTableHead);
    std::map<std::string, std::string> tables;
    for (const Option& option : command.options) {
      if (option.is_hidden) continue;
      (option.group.empty() ? page : tables[option.group]) += table_row(option);
    }
    std::string groups;
    for (const auto& [group, table] : tables) groups += (groups.empty() ? "" : " and ") + group;
    if (!groups.empty()) page += fmt::format("\nIt also takes the {} below.\n", groups);
    shared_tables.merge(tables);
  }
  for (const auto& [group, table] : shared_tables) {
    page += fmt::format("\n## {}\n{}{}", group, kTableHead, table);
  }
  return page;
}

}  // namespace lode::cli
