#include "text/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "text/jinja/strings.hpp"
#include "text/utf8.hpp"

namespace lode::jinja {
namespace {

using Kind = Lexeme::Kind;

constexpr std::string_view kSpace = " \t\n\v\f";
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNameLetters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

/// Every line ends in \n, except that Jinja drops the newline at the very end.
std::string normalize_newlines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(normalize_newlines(source)), rest_(source_) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      text();
      if (accept("{#")) {
        comment();
      } else if (accept("{%")) {
        tag("{%", "%}");
      } else if (accept("{{")) {
        tag("{{", "}}");
      }
    }
    emit(Kind::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  void emit(Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(std::string_view prefix) {
    return rest_.starts_with(prefix) && !take(prefix.size()).empty();
  }

  bool is_at(size_t i, std::string_view choices) const {
    return i < rest_.size() && choices.contains(rest_[i]);
  }

  size_t end_of_run(size_t from, std::string_view choices) const {
    return std::min(rest_.find_first_not_of(choices, from), rest_.size());
  }

  /// Up to the next tag, which decides about the white space before it.
  void text() {
    size_t size = rest_.find('{');
    while (size != std::string_view::npos && !is_at(size + 1, "{%#")) {
      size = rest_.find('{', size + 1);
    }
    const bool starts_line = rest_.data() == source_.data() || *(rest_.data() - 1) == '\n';
    std::string data(take(size));
    if (is_at(2, "-")) {
      data = strip(MarkedText(data), Ends::kRight).str();
    } else if (is_at(1, "%#") && !is_at(2, "+")) {
      const size_t line = data.rfind('\n') + 1;
      const bool blank = data.find_first_not_of(kSpace, line) == std::string::npos;
      if (blank && (line > 0 || starts_line)) data.resize(line);
    }
    if (!data.empty()) emit(Kind::kText, data);
  }

  /// Takes `close` with its sign, and the white space after it that goes with it.
  bool accept_end(std::string_view close) {
    const bool is_block = close != "}}";
    const size_t sign = is_at(0, is_block ? "-+" : "-") ? 1 : 0;
    if (!rest_.substr(sign).starts_with(close)) return false;
    const char first = take(sign + close.size())[0];
    if (first == '-') take(end_of_run(0, kSpace));
    if (sign == 0 && is_block) accept("\n");
    return true;
  }

  void comment() {
    const int line = line_;
    if (is_at(0, "-+")) take(1);
    while (!accept_end("#}")) {
      if (take(1).empty()) reject("line {}: expected #}} to end the comment", line);
    }
  }

  void tag(std::string_view open, std::string_view close) {
    if (is_at(0, "-+")) take(1);
    emit(Kind::kSymbol, open);
    int braces = 0;  // Inside a mapping, }} closes two of them and not the tag
    for (;;) {
      take(end_of_run(0, kSpace));
      if (rest_.empty()) reject("line {}: expected {}, found the end", line_, close);
      if (braces == 0 && accept_end(close)) return emit(Kind::kSymbol, close);
      braces += is_at(0, "{") ? 1 : is_at(0, "}") ? -1 : 0;
      if (is_at(0, kDigits)) {
        number();
      } else if (is_at(0, kNameLetters)) {
        emit(Kind::kName, take(end_of_run(0, kNameLetters)));
      } else if (is_at(0, "'\"")) {
        string();
      } else {
        const bool pair = (is_at(0, "=!<>") && is_at(1, "=")) || rest_.starts_with("//");
        emit(Kind::kSymbol, take(pair ? 2 : first_character(rest_).size));
      }
    }
  }

  void number() {
    size_t size = end_of_run(0, kDigits);
    if (lexemes_.back().text != ".") {  // In items.0.1 there is no fraction
      if (is_at(size, ".") && is_at(size + 1, kDigits)) size = end_of_run(size + 1, kDigits);
      const size_t exponent = size + (is_at(size + 1, "+-") ? 2 : 1);
      if (is_at(size, "eE") && is_at(exponent, kDigits)) size = end_of_run(exponent, kDigits);
    }
    emit(Kind::kNumber, take(size));
  }

  void string() {
    const int line = line_;
    const std::string_view quote = take(1);
    std::string value;
    while (!accept(quote)) {
      if (rest_.empty()) reject("line {}: expected {} to end the string", line, quote);
      value += accept("\\") ? escape() : std::string(take(1));
    }
    emit(Kind::kString, value);
  }

  /// What follows a backslash.
  std::string escape() {
    constexpr std::string_view kNames = "abfnrtv\\'\"";
    constexpr std::string_view kNamed = "\a\b\f\n\r\t\v\\'\"";
    if (accept("\n")) return "";
    if (is_at(0, kNames)) return {kNamed[kNames.find(take(1))]};
    if (accept("x")) return character(2, 16);
    if (accept("u")) return character(4, 16);
    if (accept("U")) return character(8, 16);
    if (is_at(0, "01234567")) return character(std::min<size_t>(end_of_run(0, "01234567"), 3), 8);
    return "\\";
  }

  std::string character(size_t size, int base) {
    const std::string_view digits = take(size);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    std::string text;
    append_character(text, std::min(code, 0x110000U));
    if (static_cast<size_t>(end - digits.data()) != size || valid_prefix(text) == 0) {
      reject("line {}: expected the code of a character, found '{}'", line_, digits);
    }
    return text;
  }

  std::string source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) { return Lexer(source).run(); }

}  // namespace lode::jinja
