// Binding arguments, and the tests and global functions.
#include "gateway/text/jinja/builtins.h"

#include <algorithm>
#include <ctime>
#include <string>
#include <vector>

#include "gateway/text/errors.h"
#include "gateway/text/jinja/operators.h"
#include "gateway/text/jinja/print.h"
#include "gateway/text/utf8.h"

namespace headgate::text::jinja {
namespace {

template <typename... Types>
Value is_any(const Call& call) {
  const Value& value = call.alone();
  return (value.is<Types>() || ...);
}

template <bool wanted>
Value is_boolean(const Call& call) {
  return call.alone().is<bool>() && call.self.truthy() == wanted;
}

template <Operator op>
Value compare(const Call& call) {
  return apply(call.heap, op, call.self, call.only_argument());
}

bool leaves_remainder(const Call& call, const Value& divisor, Integer remainder) {
  return equal(call.heap, apply(call.heap, Operator::modulo, call.self, divisor), remainder);
}

template <Integer remainder>
Value has_parity(const Call& call) {
  call.bind();
  return leaves_remainder(call, Integer{2}, remainder);
}

Value is_sequence(const Call& call) {
  return as_sequence(call.alone()) != nullptr || is_any<String, Dict, Undefined>(call).truthy();
}

Value is_same_as(const Call& call) {
  const Value& other = call.only_argument();
  if (!other.is<bool>() && !other.is<None>()) {
    fail("sameas is supported only with true, false and none");
  }
  return call.self.index() == other.index() && equal(call.heap, call.self, other);
}

constexpr auto tests = std::to_array<Builtin>({
    {"!=", compare<Operator::not_equal>},
    {"<", compare<Operator::less>},
    {"<=", compare<Operator::less_equal>},
    {"==", compare<Operator::equal>},
    {">", compare<Operator::greater>},
    {">=", compare<Operator::greater_equal>},
    {"boolean", is_any<bool>},
    {"callable", is_any<Macro, Function, Loop*, Undefined>},
    {"defined", [](const Call& call) -> Value { return !call.alone().is<Undefined>(); }},
    {"divisibleby",
     [](const Call& call) -> Value { return leaves_remainder(call, call.only_argument(), 0); }},
    {"eq", compare<Operator::equal>},
    {"equalto", compare<Operator::equal>},
    {"even", has_parity<0>},
    {"false", is_boolean<false>},
    {"float", is_any<double>},
    {"ge", compare<Operator::greater_equal>},
    {"greaterthan", compare<Operator::greater>},
    {"gt", compare<Operator::greater>},
    {"in", compare<Operator::in>},
    {"integer", is_any<Integer, HugeInteger>},
    {"iterable", is_any<String, List, Dict, Loop*, Undefined>},
    {"le", compare<Operator::less_equal>},
    {"lessthan", compare<Operator::less>},
    {"lt", compare<Operator::less>},
    {"mapping", is_any<Dict>},
    {"ne", compare<Operator::not_equal>},
    {"none", is_any<None>},
    {"number", is_any<bool, Integer, HugeInteger, double>},
    {"odd", has_parity<1>},
    {"sameas", is_same_as},
    {"sequence", is_sequence},
    {"string", is_any<String>},
    {"true", is_boolean<true>},
    {"undefined", is_any<Undefined>},
});

// From a mapping or a list of pairs, and then the named arguments.
Value make_dict(const Call& call) {
  if (call.positional.size() > 1) {
    fail("{} takes at most one positional argument", call.name);
  }
  std::vector<Entry> entries;
  for (const Value& source : call.positional) {
    const List pairs = source.is<Dict>() ? items_of(call.heap, source.dict(), List::Kind::view)
                                         : iterate(call.heap, source);
    for (const Value& item : pairs) {
      const List pair = iterate(call.heap, item);
      if (pair.size != 2) {
        fail("{} needs pairs of a key and a value", call.name);
      }
      entries.push_back({pair.data[0], pair.data[1]});
    }
  }
  entries.insert(entries.end(), call.named.begin(), call.named.end());
  return Dict::make(call.heap, entries);
}

Value make_namespace(const Call& call) {
  Namespace* members = call.heap.make(Namespace{});
  const Value initial = make_dict(call);
  for (const Entry& entry : initial.dict().entries()) {
    members->set(call.heap, entry.key.string().view(), entry.value);
  }
  return members;
}

Value range(const Call& call) {
  constexpr std::size_t max_range = 100'000;  // as in Jinja's sandbox
  const auto [first, second, third] = call.bind("start", "stop", "step");
  const Integer stop = call.required(second != nullptr ? second : first).integer();
  const Integer step = integer_or(third, 1);
  List numbers{.kind = List::Kind::view};
  for (Integer i = second != nullptr ? call.required(first).integer() : 0;
       step < 0 ? i > stop : i < stop;) {
    if (numbers.size == max_range) {
      fail("a range may hold at most {} numbers", max_range);
    }
    numbers.push(call.heap, i);
    if (__builtin_add_overflow(i, step, &i)) {
      break;
    }
  }
  return numbers;
}

Value raise_exception(const Call& call) {
  throw TemplateRefusal(
      std::string(to_string(call.heap, call.required(call.bind("message")[0])).view()));
}

Value strftime_now(const Call& call) {
  const String format = call.required(call.bind("format")[0]).string();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  // Python's datetime.now() has no zone, so %z and %Z are empty.
  local.tm_isdst = -1;
  local.tm_zone = "";
  std::array<char, 1024> buffer{};
  call.heap.spend_on_bytes(format.size + buffer.size());
  const std::string_view text(
      buffer.data(),
      std::strftime(buffer.data(), buffer.size(), std::string(format.view()).c_str(), &local));
  if ((text.empty() && format.size > 0) || !utf8::is_valid(text)) {
    fail("strftime_now cannot use the format '{}'", format.view());
  }
  Origin origin = Origin::author;
  for (std::size_t i = 0; i < format.size; ++i) {
    origin = std::min(origin, format.marked().origin(i));
  }
  return StringBuilder(call.heap).add(text, origin).result();
}

constexpr auto functions = std::to_array<Builtin>({
    {"dict", make_dict},
    {"namespace", make_namespace},
    {"raise_exception", raise_exception},
    {"range", range},
    {"strftime_now", strftime_now},
});

}  // namespace

void Call::bind_to(std::span<const std::string_view> parameters,
                   std::span<const Value*> arguments) const {
  if (positional.size() > parameters.size()) {
    fail("{} takes at most {} arguments", name, parameters.size());
  }
  for (std::size_t i = 0; i < positional.size(); ++i) {
    arguments[i] = &positional[i];
  }
  for (const auto& [key, value] : named) {
    heap.spend(parameters.size());
    const std::size_t i = std::ranges::find(parameters, key.string().view()) - parameters.begin();
    if (i == parameters.size() || arguments[i] != nullptr) {
      fail("{} does not support the argument '{}' here", name, key.string().view());
    }
    arguments[i] = &value;
  }
}

const Value& Call::required(const Value* argument) const {
  if (argument == nullptr) {
    fail("{} needs another argument", name);
  }
  return *argument;
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found != table.end() ? &*found : nullptr;
}

const Builtin* find_test(std::string_view name) {
  return find_builtin(tests, name);
}

const Builtin* find_function(std::string_view name) {
  return find_builtin(functions, name);
}

List items_of(Heap& heap, const Dict& dict, List::Kind kind) {
  List items{.kind = kind};
  for (const auto& [key, value] : dict.entries()) {
    List pair{.kind = List::Kind::tuple};
    pair.push(heap, key);
    pair.push(heap, value);
    items.push(heap, pair);
  }
  return items;
}

}  // namespace headgate::text::jinja
