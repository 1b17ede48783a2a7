#include "gateway/text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "gateway/text/utf8.h"

namespace headgate::text::jinja {
namespace {

// The text as seen from one of its ends.
struct Remainder {
  String text;
  Side side;

  // The first `size` bytes from that end, which are then gone.
  String take(std::size_t size) {
    const std::size_t cut = side == Side::left ? size : text.size - size;
    const String head = text.slice(0, cut);
    const String tail = text.slice(cut, text.size);
    text = side == Side::left ? tail : head;
    return side == Side::left ? head : tail;
  }

  template <typename Predicate>
  String take_while(Heap& heap, Predicate wanted) {
    std::size_t size = 0;
    while (size < text.size) {
      heap.spend(1);
      std::size_t position = side == Side::left ? size : text.size - size;
      if (!wanted(side == Side::left ? utf8::next(text.view(), position)
                                     : utf8::previous(text.view(), position))) {
        break;
      }
      size = side == Side::left ? position : text.size - position;
    }
    return take(size);
  }

  // How many bytes lie before the nearest `part`, or std::string::npos.
  std::size_t distance_to(Heap& heap, std::string_view part) const {
    if (side == Side::left) {
      return search(heap, text.view(), part);
    }
    for (std::size_t distance = 0; distance + part.size() <= text.size; ++distance) {
      heap.spend(1 + part.size() / 64);
      if (text.view().substr(0, text.size - distance).ends_with(part)) {
        return distance;
      }
    }
    return std::string::npos;
  }
};

bool is_line_break(char32_t character) {
  return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
         character == 0x85 || character == 0x2028 || character == 0x2029;
}

bool continues_word(char32_t character, Case to) {
  if (to == Case::title_filter) {
    return !is_python_space(character) &&
           std::u32string_view(U"-({[<").find(character) == std::string::npos;
  }
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return to != Case::title ||
         (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT);
}

}  // namespace

bool is_python_space(char32_t character) {
  return utf8::is_space(character) || (character >= 0x1C && character <= 0x1F);
}

std::size_t offset_of(Heap& heap, const String& text, Integer index) {
  const std::size_t start = index < 0 ? text.size : 0;
  std::size_t position = start;
  for (; index > 0 && position < text.size; --index) {
    utf8::next(text.view(), position);
  }
  for (; index < 0 && position > 0; ++index) {
    utf8::previous(text.view(), position);
  }
  heap.spend_on_bytes(std::max(start, position) - std::min(start, position));
  return position;
}

std::size_t search(Heap& heap, std::string_view text, std::string_view part, std::size_t from) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  const std::size_t offset =
      found != nullptr ? static_cast<const char*>(found) - text.data() : std::string::npos;
  heap.spend_on_bytes(std::min(offset, text.size()) - from + part.size());
  return offset;
}

String strip(Heap& heap, const String& text, const Value* characters, Side side) {
  const auto unwanted = [&](char32_t character) {
    if (!is_given(characters)) {
      return is_python_space(character);
    }
    std::string bytes;
    utf8::append(bytes, character);
    return search(heap, characters->string().view(), bytes) != std::string::npos;
  };
  Remainder rest{text, side};
  for (const Side end : {Side::left, Side::right}) {
    if (side == end || side == Side::both) {
      rest.side = end;
      rest.take_while(heap, unwanted);
    }
  }
  return rest.text;
}

List split(Heap& heap, const String& text, const Value* separator, Integer limit, Side from) {
  List pieces;
  Remainder rest{text, from};
  if (is_given(separator)) {
    const std::string_view part = separator->string().view();
    if (part.empty()) {
      fail("cannot split at an empty separator");
    }
    for (std::size_t size = 0;
         pieces.size != limit && (size = rest.distance_to(heap, part)) != std::string::npos;) {
      pieces.push(heap, rest.take(size));
      rest.take(part.size());
    }
  } else {
    rest.take_while(heap, is_python_space);
    while (pieces.size != limit && rest.text.size > 0) {
      pieces.push(heap, rest.take_while(heap, [](char32_t c) { return !is_python_space(c); }));
      rest.take_while(heap, is_python_space);
    }
  }
  if (is_given(separator) || rest.text.size > 0) {
    pieces.push(heap, rest.text);
  }
  if (from == Side::left) {
    return pieces;
  }
  List in_order;
  for (std::size_t i = pieces.size; i > 0; --i) {
    in_order.push(heap, pieces.data[i - 1]);
  }
  return in_order;
}

List split_lines(Heap& heap, const String& text, bool keep_ends) {
  List lines;
  for (Remainder rest{text, Side::left}; rest.text.size > 0;) {
    const String start = rest.text;
    const String line = rest.take_while(heap, [](char32_t c) { return !is_line_break(c); });
    rest.take(offset_of(heap, rest.text, rest.text.view().starts_with("\r\n") ? 2 : 1));
    lines.push(heap, keep_ends ? start.slice(0, start.size - rest.text.size) : line);
  }
  return lines;
}

String replace(Heap& heap, const String& text, const String& old, const String& replacement,
               Integer limit) {
  StringBuilder result(heap);
  std::size_t copied = 0;
  for (std::size_t from = 0, done = 0; std::cmp_not_equal(done, limit); ++done) {
    heap.spend(1);
    const std::size_t found = search(heap, text.view(), old.view(), from);
    if (found == std::string::npos) {
      break;
    }
    result.add(text.slice(copied, found)).add(replacement);
    from = copied = found + old.size;
    if (old.size == 0) {  // it is found between all characters, and at both ends
      if (from == text.size) {
        break;
      }
      utf8::next(text.view(), from);
    }
  }
  return result.add(text.slice(copied, text.size)).result();
}

String change_case(Heap& heap, const String& text, Case to) {
  StringBuilder result(heap);
  std::string bytes;
  bool in_word = false;
  for (std::size_t position = 0; position < text.size;) {
    const Origin origin = text.marked().origin(position);
    const auto character = static_cast<utf8proc_int32_t>(utf8::next(text.view(), position));
    bytes.clear();
    if (to == Case::lower || (to != Case::upper && in_word)) {
      utf8::append(bytes, utf8proc_tolower(character));
    } else if (character == U'ß') {
      bytes = to == Case::upper || to == Case::title_filter ? "SS" : "Ss";
    } else {
      utf8::append(bytes, utf8proc_toupper(character));
    }
    in_word = continues_word(character, to);
    result.add(bytes, origin);
  }
  return result.result();
}

String escape_html(Heap& heap, const String& text) {
  String result = text;
  if (!text.markup) {
    for (const auto& [plain, entity] :
         {std::pair("&", "&amp;"), {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
      result = replace(heap, result, String::borrow(plain), String::borrow(entity), -1);
    }
  }
  result.markup = true;
  return result;
}

}  // namespace headgate::text::jinja
