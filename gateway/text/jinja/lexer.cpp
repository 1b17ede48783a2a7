#include "gateway/text/jinja/lexer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "gateway/text/errors.h"
#include "gateway/text/jinja/strings.h"
#include "gateway/text/utf8.h"

namespace headgate::text::jinja {
namespace {

using Kind = Lexeme::Kind;

constexpr std::size_t max_source_bytes = std::size_t{1} << 20;
constexpr std::string_view digits = "0123456789_";
constexpr std::string_view name_characters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

// Jinja makes every line end "\n" and drops the last one.
std::string normalize_line_ends(std::string_view source) {
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) {
      text += source[i] == '\r' ? '\n' : source[i];
    }
  }
  if (text.ends_with('\n')) {
    text.pop_back();
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  for (std::size_t end = text.size(); end > 0 && is_python_space(utf8::previous(text, end));) {
    text = text.substr(0, end);
  }
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(normalize_line_ends(source)), rest_(source_) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      text_before_tag();
      if (skip("{#")) {
        comment();
      } else if (skip("{{")) {
        tag(Kind::output_start, "}}");
      } else if (skip("{%")) {
        tag(Kind::statement_start, "%}");
      }
    }
    emit(Kind::end, "the end of the template");
    return std::move(lexemes_);
  }

 private:
  void emit(Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool skip(std::string_view expected) {
    return rest_.starts_with(expected) && !take(expected.size()).empty();
  }

  void skip_space() {
    for (std::size_t size = 0; !rest_.empty() && is_python_space(utf8::next(rest_, size));
         size = 0) {
      take(size);
    }
  }

  char peek(std::size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  void text_before_tag() {
    std::size_t size = rest_.find('{');
    while (size != std::string::npos &&
           std::string_view("{%#").find(peek(size + 1)) == std::string::npos) {
      size = rest_.find('{', size + 1);
    }
    std::string_view text = rest_.substr(0, size);
    if (size != std::string::npos && peek(size + 2) == '-') {
      text = without_trailing_space(text);
    } else if (size != std::string::npos && peek(size + 1) != '{' && peek(size + 2) != '+') {
      const std::size_t line_start = text.rfind('\n') + 1;
      const bool starts_line =
          line_start > 0 || rest_.data() == source_.data() || rest_.data()[-1] == '\n';
      if (starts_line && without_trailing_space(text.substr(line_start)).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) {
      emit(Kind::text, text);
    }
    take(size);
  }

  void skip_opening_sign() {
    if (!skip("-")) {
      skip("+");
    }
  }

  // Passes the end of a tag, if it is next, and the white space that goes with it.
  bool skip_closing(std::string_view closing) {
    const bool trims = closing != "}}";
    const char sign = peek(0);
    const std::size_t sign_size = sign == '-' || (sign == '+' && trims) ? 1 : 0;
    if (!rest_.substr(sign_size).starts_with(closing)) {
      return false;
    }
    take(sign_size + closing.size());
    if (sign == '-') {
      skip_space();
    } else if (trims && sign != '+') {
      skip("\n");
    }
    return true;
  }

  void comment() {
    const int first_line = line_;
    skip_opening_sign();
    while (!skip_closing("#}")) {
      if (take(1).empty()) {
        fail_at(first_line, "the comment is not closed");
      }
    }
  }

  void tag(Kind start, std::string_view closing) {
    const int first_line = line_;
    emit(start, "a tag");
    skip_opening_sign();
    open_braces_ = 0;
    for (skip_space(); open_braces_ > 0 || !skip_closing(closing); skip_space()) {
      if (rest_.empty()) {
        fail_at(first_line, "the tag is not closed");
      }
      word();
    }
    lexemes_.push_back({Kind::tag_end, std::string(closing), lexemes_.back().line});
  }

  bool is_digit(std::size_t offset) const { return peek(offset) >= '0' && peek(offset) <= '9'; }

  void word() {
    if (is_digit(0)) {
      number();
    } else if (name_characters.find(rest_[0]) != std::string::npos) {
      emit(Kind::name, take(rest_.find_first_not_of(name_characters)));
    } else if (rest_[0] == '"' || rest_[0] == '\'') {
      string();
    } else if (constexpr std::array pairs{"//", "**", "==", "!=", "<=", ">="};
               std::ranges::find(pairs, rest_.substr(0, 2)) != pairs.end()) {
      emit(Kind::symbol, take(2));
    } else if (std::string_view("+-*/%~[](){}<>=.:|,").find(rest_[0]) != std::string::npos) {
      open_braces_ += rest_[0] == '{' ? 1 : (rest_[0] == '}' ? -1 : 0);
      emit(Kind::symbol, take(1));
    } else {
      std::size_t size = 0;
      utf8::next(rest_, size);
      fail_at(line_, fmt::format("unexpected '{}'", rest_.substr(0, size)));
    }
  }

  void number() {
    const auto digits_end = [&](std::size_t from) {
      return std::min(rest_.find_first_not_of(digits, from), rest_.size());
    };
    const std::size_t whole = digits_end(0);
    std::size_t size = whole;
    if (rest_.data()[-1] != '.') {  // in `rows.0.1` both are indices
      if (peek(size) == '.' && is_digit(size + 1)) {
        size = digits_end(size + 1);
      }
      const std::size_t exponent = size + (peek(size + 1) == '+' || peek(size + 1) == '-' ? 2 : 1);
      if ((peek(size) == 'e' || peek(size) == 'E') && is_digit(exponent)) {
        size = digits_end(exponent);
      }
    }
    emit(size == whole ? Kind::integer : Kind::real, take(size));
    std::erase(lexemes_.back().text, '_');
  }

  void string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.empty()) {
        fail_at(first_line, "the string is not closed");
      }
      if (skip("\\")) {
        escape(text);
      } else {
        text += take(1);
      }
    }
    lexemes_.push_back({Kind::string, std::move(text), first_line});
  }

  // What follows a backslash. As in Python, an unknown escape keeps it.
  void escape(std::string& text) {
    constexpr std::string_view letters = "\\'\"abfnrtv";
    constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
    const char letter = peek(0);
    if (const std::size_t index = letters.find(letter); index != std::string::npos) {
      take(1);
      text += meanings[index];
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      take(1);
      numeric_escape(text, letter == 'x' ? 2 : (letter == 'u' ? 4 : 8), 16);
    } else if (letter >= '0' && letter <= '7') {
      numeric_escape(text,
                     std::min<std::size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3), 8);
    } else if (letter == 'N' || static_cast<unsigned char>(letter) >= 0x80) {
      fail_at(line_, "a string has an escape that is not supported");
    } else if (!skip("\n")) {
      text += '\\';
    }
  }

  void numeric_escape(std::string& text, std::size_t size, int base) {
    const std::string_view number = take(size);
    unsigned character = 0;
    const char* end =
        std::from_chars(number.data(), number.data() + number.size(), character, base).ptr;
    if (std::cmp_not_equal(end - number.data(), size) || character > 0x10FFFF ||
        (character >= 0xD800 && character <= 0xDFFF)) {
      fail_at(line_, "a string has an escape that is no character");
    }
    utf8::append(text, character);
  }

  const std::string source_;
  std::string_view rest_;
  int line_ = 1;
  int open_braces_ = 0;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  if (source.size() > max_source_bytes) {
    throw TemplateError(
        fmt::format("the chat template is longer than {} MiB", max_source_bytes >> 20));
  }
  if (!utf8::is_valid(source)) {
    throw TemplateError("the chat template is not valid UTF-8");
  }
  return Lexer(source).run();
}

void fail_at(int line, std::string_view problem) {
  throw TemplateError(fmt::format("chat template, line {}: {}", line, problem));
}

}  // namespace headgate::text::jinja
