// The filters, tests, methods and functions that a template can call.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "gateway/text/jinja/value.h"

namespace headgate::text::jinja {

struct Call {
  Heap& heap;
  std::string_view name;
  Value self;  // what is filtered or tested, or a method's object
  std::span<const Value> positional;
  std::span<const Entry> named;

  // The argument for each parameter, or null. Fails on arguments that fit none.
  template <typename... Names>
  std::array<const Value*, sizeof...(Names)> bind(Names... parameters) const {
    std::array<const Value*, sizeof...(Names)> arguments{};
    bind_to(std::array<std::string_view, sizeof...(Names)>{parameters...}, arguments);
    return arguments;
  }

  void bind_to(std::span<const std::string_view> parameters,
               std::span<const Value*> arguments) const;

  const Value& required(const Value* argument) const;

  // `self`, for a call that takes no arguments.
  const Value& alone() const {
    bind();
    return self;
  }

  // The argument of a call that takes exactly one.
  const Value& only_argument() const { return required(bind("value")[0]); }
};

inline bool is_true(const Value* argument) {
  return argument != nullptr && argument->truthy();
}

inline Integer integer_or(const Value* argument, Integer otherwise) {
  return is_given(argument) ? argument->integer() : otherwise;
}

struct Builtin {
  std::string_view name;
  Value (*run)(const Call&);
};

// Each gives null for a name that is not supported.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_function(std::string_view name);

// The object's method, bound to it. One that would change the object is undefined, as in the
// sandbox of transformers.
std::optional<Value> find_method(Heap& heap, const Value& object, std::string_view name);

// A dict's (key, value) tuples.
List items_of(Heap& heap, const Dict& dict, List::Kind kind);

}  // namespace headgate::text::jinja
