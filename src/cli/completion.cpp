#include <algorithm>
#include <memory>

#include "base/strings.hpp"
#include "base/terminal.hpp"
#include "cli/parser.hpp"
#include "hub/catalogue.hpp"

namespace lode::cli {
namespace {

/// What may stand as an option's value.
struct Values {
  std::vector<std::string> words;
  bool files = false;

  void add(const Option& option) {
    for (const std::string& form : split(option.value, '|')) {
      if (form == lower_case(form)) words.push_back(form);
      if (option.is_positional() && (form == "MODEL" || form == "NAME")) {
        std::ranges::move(catalogue_names(), std::back_inserter(words));
      }
      files = files || form == "MODEL" || form == "FILE" || form == "FOLDER" || form == "DIR";
    }
  }
};

Values values_of(const Option& option) {
  Values values;
  values.add(option);
  return values;
}

/// A command's options, divided as a shell sees them.
struct Syntax {
  std::vector<Option> named;
  Values positional;

  explicit Syntax(const Command& command) {
    static std::filesystem::path unused;
    for (const Option& option : join({command.options, {config_option(unused)}})) {
      if (option.is_positional()) {
        positional.add(option);
      } else if (!option.is_hidden) {
        named.push_back(option);
      }
    }
  }
};

std::string bash_reply(const Values& values) {
  return fmt::format("words='{}' files={}", joined(values.words, " "), values.files);
}

std::string bash_script(std::span<const Command> commands) {
  std::string names;
  std::string cases;
  for (const Command& command : commands) {
    names += command.name + " ";
    const Syntax syntax(command);
    std::string flags = "--help";
    for (const Option& option : syntax.named) {
      flags += " " + option.long_name();
      if (option.value.empty()) continue;
      for (const std::string& name : split(option.name, ',')) {
        cases += fmt::format("    '{} {} '*) {} ;;\n", command.name, name,
                             bash_reply(values_of(option)));
      }
    }
    cases += fmt::format("    '{0} '*' -'*) words='{1}' ;;\n    '{0} '*) {2} ;;\n", command.name,
                         flags, bash_reply(syntax.positional));
  }
  // Bash breaks words at colons, which the names of models have, so the line is split here.
  return fmt::format(R"(_lode() {{
  local line=${{COMP_LINE:0:$COMP_POINT}} words='' files=false
  local current=${{line##* }} before=${{line% *}} command=${{COMP_WORDS[1]}}
  ((COMP_CWORD > 1)) || command=lode
  case "$command ${{before##* }} $current" in
    'lode '*) words='{}--help --version' ;;
{}  esac
  local IFS=$'\n'
  COMPREPLY=($(IFS=' ' compgen -W "$words" -- "$current"))
  if [[ -z $ZSH_VERSION && $current == *:* && $COMP_WORDBREAKS == *:* ]]; then
    COMPREPLY=("${{COMPREPLY[@]#"${{current%:*}}:"}}")
  fi
  if $files; then COMPREPLY+=($(compgen -f -- "${{COMP_WORDS[COMP_CWORD]}}")); fi
}}
complete -o filenames -F _lode lode
)",
                     names, cases);
}

std::string zsh_script(std::span<const Command> commands) {
  return "autoload -Uz compinit bashcompinit\n(( $+functions[compdef] )) || "
         "compinit\nbashcompinit\n" +
         bash_script(commands);
}

std::string fish_quoted(std::string_view text) {
  return "'" + joined(split(joined(split(text, '\\'), R"(\\)"), '\''), R"(\')") + "'";
}

std::string fish_reply(const Values& values) {
  return fmt::format("{} -a {}", values.files ? "-F" : "-f",
                     fish_quoted(joined(values.words, " ")));
}

std::string fish_script(std::span<const Command> commands) {
  std::string script;
  for (const Command& command : commands) {
    script += fmt::format("complete -c lode -n __fish_use_subcommand -f -a {} -d {}\n",
                          command.name, fish_quoted(command.summary));
    const std::string start =
        fmt::format("complete -c lode -n '__fish_seen_subcommand_from {}'", command.name);
    const Syntax syntax(command);
    script += fmt::format("{} {}\n", start, fish_reply(syntax.positional));
    for (const Option& option : syntax.named) {
      script += fmt::format("{} -l {} -d {}{}\n", start, option.long_name().substr(2),
                            fish_quoted(option.help),
                            option.value.empty() ? "" : " -r " + fish_reply(values_of(option)));
    }
  }
  return script;
}

}  // namespace

Command completion_command() {
  using Writer = std::string (*)(std::span<const Command>);
  const auto write = std::make_shared<Writer>();
  return {
      .name = "completion",
      .summary = "Print a script that makes a shell complete commands, options and models",
      .options = {choice<Writer>(
                      "SHELL", {{"bash", bash_script}, {"zsh", zsh_script}, {"fish", fish_script}},
                      "bash, zsh or fish", *write)
                      .required()},
      .run = [write] { write_output((*write)(all_commands())); }};
}

}  // namespace lode::cli
