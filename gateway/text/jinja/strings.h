// Python's operations on strings. Indices count characters, and every byte keeps its origin.
#pragma once

#include <cstddef>
#include <string_view>

#include "gateway/text/jinja/value.h"

namespace headgate::text::jinja {

// What Python's str.isspace takes.
bool is_python_space(char32_t character);

// The byte offset of a character, counted from the end if negative, and held within the string.
std::size_t offset_of(Heap& heap, const String& text, Integer index);

// A byte offset from `from` on, or npos. Linear, unlike std::string_view::find.
std::size_t search(Heap& heap, std::string_view text, std::string_view part, std::size_t from = 0);

enum class Side { left, right, both };

// Strips white space if `characters` is null or none.
String strip(Heap& heap, const String& text, const Value* characters, Side side);

// A negative `limit` is none. Splits at runs of white space if `separator` is null or none.
List split(Heap& heap, const String& text, const Value* separator, Integer limit, Side from);
List split_lines(Heap& heap, const String& text, bool keep_ends);

String replace(Heap& heap, const String& text, const String& old, const String& replacement,
               Integer limit);

// `title` is the method, for which a word is a run of letters; `title_filter` has Jinja's words.
enum class Case { lower, upper, capitalize, title, title_filter };
String change_case(Heap& heap, const String& text, Case to);

// Gives markup, and leaves markup alone.
String escape_html(Heap& heap, const String& text);

}  // namespace headgate::text::jinja
