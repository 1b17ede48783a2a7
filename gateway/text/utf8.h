// Stepping through UTF-8. Text is checked once, where it enters; the rest assumes it valid.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace headgate::text::utf8 {

inline bool is_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0) == 0x80;
}

// Returns the character at `position` and moves past it.
inline char32_t next(std::string_view text, std::size_t& position) {
  const auto lead = static_cast<unsigned char>(text[position++]);
  if (lead < 0x80) {
    return lead;
  }
  const int following = lead < 0xE0 ? 1 : (lead < 0xF0 ? 2 : 3);
  char32_t character = lead & (0x3F >> following);
  for (int i = 0; i < following; ++i) {
    character = character << 6 | (text[position++] & 0x3F);
  }
  return character;
}

// Returns the character before `position` and moves to its start.
inline char32_t previous(std::string_view text, std::size_t& position) {
  do {
    --position;
  } while (is_continuation(text[position]));
  std::size_t start = position;
  return next(text, start);
}

void append(std::string& text, char32_t character);

// The number of characters.
std::size_t length(std::string_view text);

// How a sequence of bytes starts.
struct Start {
  enum { whole, unfinished, invalid } kind;
  std::size_t size;  // of the character, or of the longest start of one, and at least 1
};
Start inspect(std::string_view bytes);

bool is_valid(std::string_view bytes);

// Unicode's White_Space property.
bool is_space(char32_t character);

}  // namespace headgate::text::utf8
