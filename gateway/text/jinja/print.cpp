#include "gateway/text/jinja/print.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "gateway/text/utf8.h"

namespace headgate::text::jinja {
namespace {

// Empty if the value is no number. fmt, like Python, writes the shortest digits that read back,
// with an exponent below 1e-4 and from 1e16 on.
std::string number_text(const Value& value) {
  if (const auto* whole = value.as<Integer>()) {
    return std::to_string(*whole);
  }
  if (const auto* huge = value.as<HugeInteger>()) {
    return std::to_string(huge->value);
  }
  if (const auto* real = value.as<double>()) {
    const std::string text = std::isnan(*real) ? "nan" : fmt::format("{}", *real);
    return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
  }
  return {};
}

// Writes the text in quotes. `escape` spells a character that needs it, and is otherwise empty.
template <typename Escape>
void add_quoted(Heap& heap, StringBuilder& out, const String& text, char quote, Escape escape) {
  heap.spend_on_bytes(text.size);
  out.add({&quote, 1});
  std::size_t copied = 0;
  for (std::size_t end = 0; end < text.size;) {
    const std::size_t begin = end;
    const char32_t character = utf8::next(text.view(), end);
    const bool delimiter = character == '\\' || character == static_cast<char32_t>(quote);
    if (character >= ' ' && character <= '~' && !delimiter) {
      continue;
    }
    const std::string spelling = delimiter           ? std::string{'\\', text.data[begin]}
                                 : character == '\n' ? "\\n"
                                 : character == '\r' ? "\\r"
                                 : character == '\t' ? "\\t"
                                                     : escape(static_cast<unsigned>(character));
    if (!spelling.empty()) {
      out.add(text.slice(copied, begin)).add(spelling, text.marked().origin(begin));
      copied = end;
    }
  }
  out.add(text.slice(copied, text.size)).add({&quote, 1});
}

std::string python_escape(unsigned character) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  if (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS) {
    return {};
  }
  return character < 0x100     ? fmt::format("\\x{:02x}", character)
         : character < 0x10000 ? fmt::format("\\u{:04x}", character)
                               : fmt::format("\\U{:08x}", character);
}

std::string json_escape(unsigned character, bool ensure_ascii) {
  if (character == '\b' || character == '\f') {
    return character == '\b' ? "\\b" : "\\f";
  }
  if (character >= ' ' && !ensure_ascii) {
    return {};
  }
  if (character < 0x10000) {
    return fmt::format("\\u{:04x}", character);
  }
  const unsigned offset = character - 0x10000;
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (offset >> 10), 0xDC00 + (offset & 0x3FF));
}

void add_repr(Heap& heap, StringBuilder& out, const Value& value) {
  const Heap::Level level(heap);
  std::string_view separator;
  if (const auto* text = value.as<String>()) {
    const bool prefer_double =
        text->view().find('\'') != std::string::npos && text->view().find('"') == std::string::npos;
    add_quoted(heap, out, *text, prefer_double ? '"' : '\'', python_escape);
  } else if (const List* list = as_sequence(value)) {
    const bool tuple = list->kind == List::Kind::tuple;
    out.add(tuple ? "(" : "[");
    for (const Value& item : *list) {
      add_repr(heap, out.add(std::exchange(separator, ", ")), item);
    }
    out.add(!tuple ? "]" : (list->size == 1 ? ",)" : ")"));
  } else if (const auto* dict = value.as<Dict>()) {
    out.add("{");
    for (const Entry& entry : dict->entries()) {
      add_repr(heap, out.add(std::exchange(separator, ", ")), entry.key);
      add_repr(heap, out.add(": "), entry.value);
    }
    out.add("}");
  } else if (value.is<bool>()) {
    out.add(value.truthy() ? "True" : "False");
  } else if (value.is<None>() || value.is<Undefined>()) {
    out.add(value.is<None>() ? "None" : "Undefined");
  } else if (const std::string number = number_text(value); !number.empty()) {
    out.add(number);
  } else {
    value.reject("print");
  }
}

class JsonWriter {
 public:
  JsonWriter(Heap& heap, const JsonStyle& style) : heap_(heap), style_(style), out_(heap) {}

  const String& result() const { return out_.result(); }

  void write(const Value& value, int depth) {
    const Heap::Level level(heap_);
    if (const auto* text = value.as<String>()) {
      add_quoted(heap_, out_, *text, '"',
                 [&](unsigned character) { return json_escape(character, style_.ensure_ascii); });
    } else if (const List* list = as_sequence(value)) {
      write_items("[]", std::span(*list), depth,
                  [&](const Value& item) { write(item, depth + 1); });
    } else if (const auto* dict = value.as<Dict>()) {
      write_dict(dict->entries(), depth);
    } else {
      out_.add(scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is<bool>() || value.is<None>()) {
      return value.is<None>() ? "null" : (value.truthy() ? "true" : "false");
    }
    if (const auto* real = value.as<double>(); real != nullptr && !std::isfinite(*real)) {
      return std::isnan(*real) ? "NaN" : (*real > 0 ? "Infinity" : "-Infinity");
    }
    std::string number = number_text(value);
    if (number.empty()) {
      value.reject("make JSON of");
    }
    return number;
  }

  void write_dict(std::span<const Entry> entries, int depth) {
    std::vector<Entry> sorted;
    if (style_.sort_keys) {
      sorted.assign(entries.begin(), entries.end());
      std::ranges::stable_sort(
          sorted, [&](const Entry& a, const Entry& b) { return less(heap_, a.key, b.key); });
      entries = sorted;
    }
    write_items("{}", entries, depth, [&](const Entry& entry) {
      if (entry.key.is<String>()) {
        write(entry.key, depth);
      } else {
        out_.add("\"").add(scalar(entry.key)).add("\"");
      }
      out_.add(style_.key_separator);
      write(entry.value, depth + 1);
    });
  }

  template <typename Item, typename WriteItem>
  void write_items(std::string_view brackets, std::span<const Item> items, int depth,
                   WriteItem write_item) {
    out_.add(brackets.substr(0, 1));
    for (const Item& item : items) {
      if (&item != items.data()) {
        out_.add(style_.item_separator);
      }
      new_line(depth + 1);
      write_item(item);
    }
    if (!items.empty()) {
      new_line(depth);
    }
    out_.add(brackets.substr(1));
  }

  void new_line(int depth) {
    if (style_.indent) {
      heap_.spend(depth);
      out_.add("\n");
      for (int i = 0; i < depth; ++i) {
        out_.add(*style_.indent);
      }
    }
  }

  Heap& heap_;
  const JsonStyle& style_;
  StringBuilder out_;
};

const Value& argument_at(std::span<const Value> arguments, std::size_t index) {
  if (index >= arguments.size()) {
    fail("the format needs more than {} arguments", arguments.size());
  }
  return arguments[index];
}

}  // namespace

String to_string(Heap& heap, const Value& value) {
  if (const auto* text = value.as<String>()) {
    return *text;
  }
  StringBuilder out(heap);
  if (!value.is<Undefined>()) {
    add_repr(heap, out, value);
  }
  return out.result();
}

String to_json(Heap& heap, const Value& value, const JsonStyle& style) {
  JsonWriter writer(heap, style);
  writer.write(value, 0);
  return writer.result();
}

String percent_format(Heap& heap, const String& format, std::span<const Value> arguments) {
  heap.spend_on_bytes(format.size);
  StringBuilder out(heap);
  std::size_t used = 0;
  std::size_t copied = 0;
  for (std::size_t at = 0; (at = format.view().find('%', copied)) != std::string::npos;
       copied = at + 2) {
    out.add(format.slice(copied, at));
    const std::string_view field = format.view().substr(at, 2);
    if (field == "%%") {
      out.add(format.slice(at, at + 1));
    } else if (field == "%s") {
      out.add(to_string(heap, argument_at(arguments, used++)));
    } else if (field == "%r") {
      add_repr(heap, out, argument_at(arguments, used++));
    } else if (field == "%d") {
      add_repr(heap, out, argument_at(arguments, used++).integer());
    } else {
      fail("only %s, %r, %d and %% are supported in a format");
    }
  }
  if (used != arguments.size()) {
    fail("the format takes {} arguments, not {}", used, arguments.size());
  }
  return out.add(format.slice(copied, format.size)).result();
}

String brace_format(Heap& heap, const String& format, std::span<const Value> positional,
                    const Dict& named) {
  heap.spend(format.size);
  const std::string_view text = format.view();
  StringBuilder out(heap);
  std::size_t used = 0;
  std::size_t copied = 0;
  for (std::size_t at = 0; (at = text.find_first_of("{}", copied)) != std::string::npos;) {
    out.add(format.slice(copied, at));
    if (at + 1 < text.size() && text[at + 1] == text[at]) {
      out.add(format.slice(at, at + 1));
      copied = at + 2;
      continue;
    }
    const std::size_t close = text.find_first_of("{}:!.[", at + 1);
    if (text[at] == '}' || close == std::string::npos || text[close] != '}') {
      fail("only {{}}, {{0}} and {{name}} are supported in a format");
    }
    const String field = format.slice(at + 1, close);
    std::size_t index = field.size == 0 ? used++ : SIZE_MAX;
    const bool numbered =
        std::from_chars(field.data, field.data + field.size, index).ptr == field.data + field.size;
    const Value* value = numbered ? &argument_at(positional, index) : named.find(heap, field);
    if (value == nullptr) {
      fail("the format needs the argument '{}'", field.view());
    }
    out.add(to_string(heap, *value));
    copied = close + 1;
  }
  return out.add(format.slice(copied, format.size)).result();
}

}  // namespace headgate::text::jinja
