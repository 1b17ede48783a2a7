#include "gateway/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace headgate::text::utf8 {

void append(std::string& text, char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  text.append(bytes.begin(), bytes.begin() + size);
}

std::size_t length(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

// Follows the table of well-formed byte sequences in chapter 3 of the Unicode Standard. utf8proc
// does not tell an unfinished character from an invalid one.
Start inspect(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4) {
    return {lead < 0x80 ? Start::whole : Start::invalid, 1};
  }
  const std::size_t size = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  int low = lead == 0xE0 ? 0xA0 : (lead == 0xF0 ? 0x90 : 0x80);
  int high = lead == 0xED ? 0x9F : (lead == 0xF4 ? 0x8F : 0xBF);
  for (std::size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) {
      return {Start::unfinished, i};
    }
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte < low || byte > high) {
      return {Start::invalid, i};
    }
    low = 0x80;
    high = 0xBF;
  }
  return {Start::whole, size};
}

bool is_valid(std::string_view bytes) {
  while (!bytes.empty()) {
    if (std::uint64_t word = 0; bytes.size() >= sizeof word) {
      std::memcpy(&word, bytes.data(), sizeof word);
      if ((word & 0x8080808080808080) == 0) {
        bytes.remove_prefix(sizeof word);
        continue;
      }
    }
    const Start start = inspect(bytes);
    if (start.kind != Start::whole) {
      return false;
    }
    bytes.remove_prefix(start.size);
  }
  return true;
}

bool is_space(char32_t character) {
  if (character <= 0x85) {
    return character == ' ' || (character >= '\t' && character <= '\r') || character == 0x85;
  }
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

}  // namespace headgate::text::utf8
