// What Python's operators, and Jinja's dots and brackets, do to values.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gateway/text/jinja/value.h"

namespace headgate::text::jinja {

enum class Operator : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in,
};

Value apply(Heap& heap, Operator op, const Value& left, const Value& right);

// `object.name` prefers a method to an item, and `object[key]` an item to a method. What is
// missing is undefined.
Value get_attribute(Heap& heap, const Value& object, const String& name);
Value get_item(Heap& heap, const Value& object, const Value& key);

// A bound that is left out is none.
Value get_slice(Heap& heap, const Value& object, const Value& start, const Value& stop,
                const Value& step);

std::size_t length(Heap& heap, const Value& value);

}  // namespace headgate::text::jinja
