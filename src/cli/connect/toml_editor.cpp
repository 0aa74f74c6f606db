#include <algorithm>
#include <cctype>
#include <cstdint>
#include <span>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "cli/connect/editors.hpp"

namespace lode::cli {
namespace {

using Keys = std::vector<std::string>;

/// A table's header, or a key with its value.
struct Statement {
  enum class Kind : uint8_t { kTable, kArrayOfTables, kValue };

  Kind kind = Kind::kValue;
  Keys path;               // from the root
  size_t table_depth = 0;  // how many of those keys come from a header
  size_t value_start = 0;
  size_t value_end = 0;
  size_t end = 0;  // after its line
};

/// Finds the statements of a TOML text. It steps over values without judging them.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text), at_(start_of_text(text)) {}

  std::vector<Statement> statements() {
    std::vector<Statement> all;
    while (at_ < text_.size()) {
      skip_space();
      const bool blank = ends_line();
      if (!blank) all.push_back(peek() == '[' ? header() : assignment());
      skip_space();
      if (!ends_line()) refuse();
      at_ = std::min(text_.find('\n', at_), text_.size() - 1) + 1;
      if (!blank) all.back().end = at_;
    }
    return all;
  }

 private:
  char peek() const { return at_ < text_.size() ? text_[at_] : '\n'; }
  bool ends_line() const { return peek() == '\n' || peek() == '#'; }
  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r", at_), text_.size()); }

  bool take(std::string_view word) {
    const bool found = text_.substr(at_).starts_with(word);
    if (found) at_ += word.size();
    return found;
  }

  [[noreturn]] void refuse() const {
    reject("line {} is not TOML", 1 + std::ranges::count(text_.substr(0, at_), '\n'));
  }

  void skip_string() {
    const std::string quote(1, peek());
    if (const std::string triple(3, peek()); take(triple)) {
      at_ = after_quote(text_, at_, triple);
      if (!text_.substr(0, at_).ends_with(triple)) refuse();
      while (take(quote)) continue;  // its contents may end in quotes
      return;
    }
    const size_t end = after_quote(text_, at_ + 1, quote);
    const std::string_view whole = text_.substr(at_, end - at_);
    if (whole.size() < 2 || !whole.ends_with(quote) || whole.contains('\n')) refuse();
    at_ = end;
  }

  Keys keys() {
    Keys path;
    do {
      skip_space();
      const size_t start = at_;
      const bool quoted = peek() == '"' || peek() == '\'';
      if (quoted) skip_string();
      while (!quoted && (std::isalnum(static_cast<unsigned char>(peek())) != 0 || peek() == '_' ||
                         peek() == '-')) {
        ++at_;
      }
      if (at_ == start) refuse();
      path.emplace_back(text_.substr(start + (quoted ? 1 : 0), at_ - start - (quoted ? 2 : 0)));
      skip_space();
    } while (take("."));
    return path;
  }

  Statement header() {
    const bool array = take("[[");
    if (!array) take("[");
    table_ = keys();
    if (!take(array ? "]]" : "]")) refuse();
    return {array ? Statement::Kind::kArrayOfTables : Statement::Kind::kTable, table_,
            table_.size()};
  }

  Statement assignment() {
    Statement statement{.path = table_, .table_depth = table_.size()};
    std::ranges::move(keys(), std::back_inserter(statement.path));
    if (!take("=")) refuse();
    skip_space();
    statement.value_start = at_;
    for (int open = 0; open > 0 || !ends_line(); skip_space()) {
      if (at_ == text_.size()) refuse();
      if (peek() == '"' || peek() == '\'') {
        skip_string();
      } else if (peek() == '#') {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else {
        const char letter = text_[at_++];
        if (letter == '[' || letter == '{') ++open;
        if (letter == ']' || letter == '}') --open;
      }
      statement.value_end = at_;
    }
    if (statement.value_end == 0) refuse();
    return statement;
  }

  std::string_view text_;
  size_t at_;
  Keys table_;
};

bool starts_with(std::span<const std::string> path, std::span<const std::string> start) {
  return path.size() >= start.size() && std::ranges::equal(path.first(start.size()), start);
}

/// Whether one more line, under a plain header, would define something twice.
bool stands_in_the_way(const Statement& statement, const Keys& path, const Keys& table) {
  if (starts_with(statement.path, path)) return true;
  if (statement.kind == Statement::Kind::kTable) return false;
  return starts_with(path, statement.path) ||
         (starts_with(statement.path, table) && statement.table_depth < table.size());
}

}  // namespace

std::string set_in_toml(std::string text, const Setting& setting) {
  for (size_t at = 0; (at = text.find('\r', at)) != text.npos;) {
    if (text[++at] != '\n') reject("a line ends in CR alone, which TOML does not allow");
  }
  const std::vector<Statement> statements = Scanner(text).statements();
  const Keys table(setting.path.begin(), setting.path.end() - 1);
  for (const Statement& found : statements) {
    if (found.kind != Statement::Kind::kValue || found.path != setting.path) continue;
    return text.replace(found.value_start, found.value_end - found.value_start, setting.value);
  }

  // A directive for editors, such as "#:schema", has to stay the first line.
  size_t at = start_of_text(text);
  if (text.compare(at, 2, "#:") == 0) at = std::min(text.find('\n'), text.size() - 1) + 1;
  bool has_table = table.empty();
  for (const Statement& found : statements) {
    if (stands_in_the_way(found, setting.path, table)) {
      reject("it defines {} in a form that takes no further line", joined(found.path, "."));
    }
    if (found.table_depth != table.size() || !starts_with(found.path, table)) continue;
    has_table = true;
    at = found.end;
  }

  const std::string newline = line_ending(text);
  std::string lines = setting.path.back() + " = " + setting.value + newline;
  if (!has_table) {
    lines = fmt::format("{0}[{1}]{0}{2}", newline, joined(table, "."), lines);
    at = text.size();
  }
  const bool starts_line = at == start_of_text(text) || text[at - 1] == '\n';
  return text.insert(at, starts_line ? lines : newline + lines);
}

}  // namespace lode::cli
