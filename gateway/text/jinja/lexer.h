// Cuts a template into text and the words of its tags, with white space controlled as Jinja does
// under trim_blocks and lstrip_blocks.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headgate::text::jinja {

struct Lexeme {
  enum class Kind : std::uint8_t {
    text,
    output_start,
    statement_start,
    tag_end,
    name,
    string,
    integer,
    real,
    symbol,
    end,
  };
  Kind kind;
  std::string text;  // a string's has its escapes resolved; a number's has no underscores
  int line;
};

// The last lexeme is `end`. Throws TemplateError.
std::vector<Lexeme> lex(std::string_view source);

// Throws the TemplateError that names the line.
[[noreturn]] void fail_at(int line, std::string_view problem);

}  // namespace headgate::text::jinja
