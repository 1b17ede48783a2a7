// Values as text, byte for byte as Python's str, json.dumps and string formatting write them.
#pragma once

#include <optional>
#include <span>

#include "gateway/text/jinja/value.h"

namespace headgate::text::jinja {

// Undefined is empty, as in Jinja.
String to_string(Heap& heap, const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<String> indent;
  String item_separator = String::borrow(", ");
  String key_separator = String::borrow(": ");
};
String to_json(Heap& heap, const Value& value, const JsonStyle& style);

// `format % arguments`, with %s, %r, %d and %%.
String percent_format(Heap& heap, const String& format, std::span<const Value> arguments);

// `format.format(...)`, with {}, {0}, {name} and doubled braces.
String brace_format(Heap& heap, const String& format, std::span<const Value> positional,
                    const Dict& named);

}  // namespace headgate::text::jinja
