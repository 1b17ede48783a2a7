#include "gateway/text/tokenizer/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "gateway/text/utf8.h"

namespace headgate::text {
namespace {

struct Range {
  char32_t first;
  char32_t last;
};

// Characters that utf8proc must not see. Unicode added them after version 9 with a combining
// class or a decomposition, except U+11A7, which utf8proc 2.8 wrongly joins to a Hangul syllable.
constexpr auto inert = std::to_array<Range>({
    {0x5C8, 0x5C9},     {0x7FD, 0x7FD},     {0x897, 0x89F},     {0x8CA, 0x8D3},
    {0x9FE, 0x9FE},     {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},
    {0x11A7, 0x11A7},   {0x1715, 0x1715},   {0x1ABF, 0x1AF0},   {0x1DF6, 0x1DFA},
    {0xA82C, 0xA82C},   {0x105C9, 0x105C9}, {0x105E4, 0x105E4}, {0x10D24, 0x10D27},
    {0x10D69, 0x10D6D}, {0x10EAB, 0x10EAC}, {0x10ECB, 0x10ECF}, {0x10EF0, 0x10EFF},
    {0x10F46, 0x10F50}, {0x10F82, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B},
    {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11900, 0x1195F},
    {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99},
    {0x11D42, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x16100, 0x1613F},
    {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1}, {0x1D127, 0x1D128}, {0x1D250, 0x1D281},
    {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF},
    {0x1E4EC, 0x1E4EF}, {0x1E5EE, 0x1E5EF}, {0x1E6E3, 0x1E6F5},
});

bool is_inert(char32_t character) {
  const auto* range = std::ranges::lower_bound(inert, character, {}, &Range::last);
  return range != inert.end() && range->first <= character;
}

const utf8proc_property_t& properties(char32_t character) {
  return *utf8proc_get_property(static_cast<utf8proc_int32_t>(character));
}

// Whether the character may change, move, or join the one before it. Text can be cut before any
// other character.
bool is_active(char32_t character) {
  if (character < 0x300) {
    return false;
  }
  const utf8proc_property_t& property = properties(character);
  const bool mark =
      property.category >= UTF8PROC_CATEGORY_MN && property.category <= UTF8PROC_CATEGORY_ME;
  const bool decomposes = property.decomp_seqindex != UINT16_MAX && property.decomp_type == 0;
  const bool hangul_vowel_or_tail = character >= 0x1161 && character <= 0x11C2;
  return (mark || decomposes || hangul_vowel_or_tail) && !is_inert(character);
}

// utf8proc_map would do all of this, but it orders marks in quadratic time.
void append_normalized(std::string_view cluster, std::vector<utf8proc_int32_t>& characters,
                       std::string& result) {
  characters.clear();
  for (std::size_t position = 0; position < cluster.size();) {
    std::array<utf8proc_int32_t, 4> parts{};  // no canonical decomposition is longer
    const auto count =
        utf8proc_decompose_char(static_cast<utf8proc_int32_t>(utf8::next(cluster, position)),
                                parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    characters.insert(characters.end(), parts.begin(), parts.begin() + count);
  }
  const auto combining_class = [](char32_t character) {
    return properties(character).combining_class;
  };
  for (auto run = characters.begin(); run != characters.end();) {
    const auto run_end = std::ranges::find(run, characters.end(), 0, combining_class);
    if (run_end - run > 1) {
      std::ranges::stable_sort(run, run_end, {}, combining_class);
    }
    run = run_end == characters.end() ? run_end : run_end + 1;
  }
  characters.resize(
      utf8proc_normalize_utf32(characters.data(), std::ssize(characters),
                               static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
  for (const char32_t character : characters) {
    utf8::append(result, character);
  }
}

}  // namespace

std::size_t next_nfc_boundary(std::string_view text, std::size_t position) {
  for (std::size_t next = position; next < text.size() && is_active(utf8::next(text, next));) {
    position = next;
  }
  return position;
}

std::string_view nfc(std::string_view text, std::string& storage) {
  storage.clear();
  std::vector<utf8proc_int32_t> characters;
  std::size_t copied = 0;
  for (std::size_t position = 0; position < text.size();) {
    std::size_t start = position;
    if (!is_active(utf8::next(text, position))) {
      continue;
    }
    if (std::size_t base = start; base > copied && !is_inert(utf8::previous(text, base))) {
      start = base;
    }
    position = next_nfc_boundary(text, position);
    storage += text.substr(copied, start - copied);
    append_normalized(text.substr(start, position - start), characters, storage);
    copied = position;
  }
  return copied == 0 ? text : storage.append(text.substr(copied));
}

}  // namespace headgate::text
