// The methods of strings, dicts and lists.
#include <algorithm>

#include "gateway/text/jinja/builtins.h"
#include "gateway/text/jinja/print.h"
#include "gateway/text/jinja/strings.h"
#include "gateway/text/utf8.h"

namespace headgate::text::jinja {
namespace {

template <Case to>
Value case_method(const Call& call) {
  return change_case(call.heap, call.alone().string(), to);
}

template <Side side>
Value strip_method(const Call& call) {
  return strip(call.heap, call.self.string(), call.bind("chars")[0], side);
}

template <Side from>
Value split_method(const Call& call) {
  const auto [separator, limit] = call.bind("sep", "maxsplit");
  return split(call.heap, call.self.string(), separator, integer_or(limit, -1), from);
}

template <Side side>
bool has_affix(const Call& call, const Value& affix) {
  const std::string_view text = call.self.string().view();
  const std::string_view part = affix.string().view();
  call.heap.spend(1 + part.size() / 64);
  return side == Side::left ? text.starts_with(part) : text.ends_with(part);
}

template <Side side>
Value has_any_affix(const Call& call) {
  return std::ranges::any_of(unpacked(call.only_argument()),
                             [&](const Value& affix) { return has_affix<side>(call, affix); });
}

template <Side side>
Value remove_affix(const Call& call) {
  const Value& affix = call.only_argument();
  const String& text = call.self.string();
  const std::size_t size = has_affix<side>(call, affix) ? affix.string().size : 0;
  return side == Side::left ? text.slice(size, text.size) : text.slice(0, text.size - size);
}

template <Side from>
Value find_part(const Call& call) {
  const Value& part = call.only_argument();
  const String& text = call.self.string();
  std::size_t offset = from == Side::left ? 0 : text.size;
  if (part.string().size > 0) {
    const List halves = split(call.heap, text, &part, 1, from);
    if (halves.size == 1) {
      return Integer{-1};
    }
    offset = halves.data[0].string().size;
  }
  call.heap.spend_on_bytes(offset);
  return count(utf8::length(text.view().substr(0, offset)));
}

Value count_parts(const Call& call) {
  return count(split(call.heap, call.self.string(), &call.only_argument(), -1, Side::left).size -
               1);
}

Value replace_method(const Call& call) {
  const auto [old, replacement, limit] = call.bind("old", "new", "count");
  return replace(call.heap, call.self.string(), call.required(old).string(),
                 call.required(replacement).string(), integer_or(limit, -1));
}

Value join_method(const Call& call) {
  StringBuilder result(call.heap);
  const List items = iterate(call.heap, call.only_argument());
  call.heap.spend(items.size);
  for (const Value& item : items) {
    result.add(&item == items.data ? String{} : call.self.string()).add(item.string());
  }
  return result.result();
}

Value format_method(const Call& call) {
  return brace_format(call.heap, call.self.string(), call.positional,
                      Dict::make(call.heap, call.named));
}

Value split_lines_method(const Call& call) {
  return split_lines(call.heap, call.self.string(), is_true(call.bind("keepends")[0]));
}

constexpr auto string_methods = std::to_array<Builtin>({
    {"capitalize", case_method<Case::capitalize>},
    {"count", count_parts},
    {"endswith", has_any_affix<Side::right>},
    {"find", find_part<Side::left>},
    {"format", format_method},
    {"join", join_method},
    {"lower", case_method<Case::lower>},
    {"lstrip", strip_method<Side::left>},
    {"removeprefix", remove_affix<Side::left>},
    {"removesuffix", remove_affix<Side::right>},
    {"replace", replace_method},
    {"rfind", find_part<Side::right>},
    {"rsplit", split_method<Side::right>},
    {"rstrip", strip_method<Side::right>},
    {"split", split_method<Side::left>},
    {"splitlines", split_lines_method},
    {"startswith", has_any_affix<Side::left>},
    {"strip", strip_method<Side::both>},
    {"title", case_method<Case::title>},
    {"upper", case_method<Case::upper>},
});

Value copy_method(const Call& call) {
  return call.alone();
}

Value get_method(const Call& call) {
  const auto [key, otherwise] = call.bind("key", "default");
  const Value* found = call.self.dict().find(call.heap, call.required(key));
  return found != nullptr ? *found : (otherwise != nullptr ? *otherwise : None{});
}

template <Value Entry::* half>
Value entry_halves(const Call& call) {
  List halves{.kind = List::Kind::view};
  for (const Entry& entry : call.alone().dict().entries()) {
    halves.push(call.heap, entry.*half);
  }
  return halves;
}

Value items_method(const Call& call) {
  return items_of(call.heap, call.alone().dict(), List::Kind::view);
}

// Those without a function would change the dict. They still hide an entry of the same name.
constexpr auto dict_methods = std::to_array<Builtin>({
    {"clear", nullptr},
    {"copy", copy_method},
    {"get", get_method},
    {"items", items_method},
    {"keys", entry_halves<&Entry::key>},
    {"pop", nullptr},
    {"popitem", nullptr},
    {"setdefault", nullptr},
    {"update", nullptr},
    {"values", entry_halves<&Entry::value>},
});

Value count_items(const Call& call) {
  const Value& wanted = call.only_argument();
  const List& list = *call.self.as<List>();
  call.heap.spend(list.size);
  return count(std::ranges::count_if(
      list, [&](const Value& item) { return equal(call.heap, item, wanted); }));
}

Value index_method(const Call& call) {
  const Value& wanted = call.only_argument();
  const List& list = *call.self.as<List>();
  for (const Value& item : list) {
    call.heap.spend(1);
    if (equal(call.heap, item, wanted)) {
      return count(&item - list.data);
    }
  }
  fail("index: the item is not in the list");
}

constexpr auto list_methods = std::to_array<Builtin>({
    {"copy", copy_method},
    {"count", count_items},
    {"index", index_method},
});

}  // namespace

std::optional<Value> find_method(Heap& heap, const Value& object, std::string_view name) {
  const Builtin* method = object.is<Dict>()     ? find_builtin(dict_methods, name)
                          : object.is<String>() ? find_builtin(string_methods, name)
                          : object.is<List>()   ? find_builtin(list_methods, name)
                                                : nullptr;
  if (method == nullptr) {
    return std::nullopt;
  }
  return method->run != nullptr ? Value(Function{method, heap.make(object)}) : Undefined{name};
}

}  // namespace headgate::text::jinja
