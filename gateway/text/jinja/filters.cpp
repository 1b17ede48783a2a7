// Jinja's filters, with the `tojson` of transformers.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "gateway/text/jinja/builtins.h"
#include "gateway/text/jinja/operators.h"
#include "gateway/text/jinja/print.h"
#include "gateway/text/jinja/strings.h"

namespace headgate::text::jinja {
namespace {

String text_of(const Call& call) {
  return to_string(call.heap, call.self);
}

// Text.

template <Case to>
Value case_filter(const Call& call) {
  return change_case(call.heap, to_string(call.heap, call.alone()), to);
}

Value string_filter(const Call& call) {
  return to_string(call.heap, call.alone());
}

Value safe_filter(const Call& call) {
  String text = to_string(call.heap, call.alone());
  text.markup = true;
  return text;
}

Value escape_filter(const Call& call) {
  return escape_html(call.heap, to_string(call.heap, call.alone()));
}

Value trim_filter(const Call& call) {
  return strip(call.heap, text_of(call), call.bind("chars")[0], Side::both);
}

Value replace_filter(const Call& call) {
  const auto [old, replacement, limit] = call.bind("old", "new", "count");
  return replace(call.heap, text_of(call), to_string(call.heap, call.required(old)),
                 to_string(call.heap, call.required(replacement)), integer_or(limit, -1));
}

Value format_filter(const Call& call) {
  if (!call.named.empty()) {
    fail("format supports only positional arguments");
  }
  return percent_format(call.heap, text_of(call), call.positional);
}

// An indent is given as text, or as a number of spaces.
String indentation(Heap& heap, const Value& width) {
  return width.is<String>()
             ? width.string()
             : apply(heap, Operator::multiply, String::borrow(" "), width.integer()).string();
}

Value indent_filter(const Call& call) {
  const auto [width, first, blank] = call.bind("width", "first", "blank");
  const String indent = indentation(call.heap, width != nullptr ? *width : Integer{4});
  const String text = StringBuilder(call.heap).add(call.self.string()).add("\n").result();
  const List lines = split_lines(call.heap, text, false);
  StringBuilder result(call.heap);
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data;
    result.add(is_first ? "" : "\n");
    if (is_first ? is_true(first) : line.truthy() || is_true(blank)) {
      result.add(indent);
    }
    result.add(line.string());
  }
  return result.result();
}

Value tojson_filter(const Call& call) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      call.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = is_true(ensure_ascii), .sort_keys = is_true(sort_keys)};
  if (is_given(indent)) {
    style.indent = indentation(call.heap, *indent);
    style.item_separator = String::borrow(",");
  }
  if (is_given(separators)) {
    const List pair = iterate(call.heap, *separators);
    if (pair.size != 2) {
      fail("tojson needs two separators");
    }
    style.item_separator = pair.data[0].string();
    style.key_separator = pair.data[1].string();
  }
  return to_json(call.heap, call.self, style);
}

// Numbers.

template <typename Number>
std::optional<Number> parse_number(Heap& heap, const Value& value) {
  if (!value.is<String>()) {
    return std::nullopt;
  }
  std::string_view text = strip(heap, value.string(), nullptr, Side::both).view();
  heap.spend_on_bytes(text.size());
  text.remove_prefix(text.starts_with('+') && !text.starts_with("+-") ? 1 : 0);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

std::optional<double> real_of(const Call& call) {
  if (call.self.is<Undefined>() || call.self.is<HugeInteger>()) {
    call.self.reject("convert");
  }
  return call.self.is<String>() ? parse_number<double>(call.heap, call.self)
                                : call.self.to_number();
}

Value float_filter(const Call& call) {
  const auto [otherwise] = call.bind("default");
  const auto real = real_of(call);
  return real ? *real : (otherwise != nullptr ? *otherwise : 0.0);
}

Value int_filter(const Call& call) {
  const auto [otherwise] = call.bind("default");
  if (const auto whole = call.self.is<String>() ? parse_number<Integer>(call.heap, call.self)
                                                : call.self.to_integer()) {
    return *whole;
  }
  const auto real = real_of(call);
  if (!real || std::isnan(*real)) {
    return otherwise != nullptr ? *otherwise : Integer{0};
  }
  if (std::abs(*real) >= 0x1p63) {
    fail("integers beyond 64 bits are not supported");
  }
  return static_cast<Integer>(*real);
}

Value abs_filter(const Call& call) {
  if (const auto* real = call.alone().as<double>()) {
    return std::abs(*real);
  }
  return apply(call.heap, Operator::multiply, call.self, Integer{call.self.integer() < 0 ? -1 : 1});
}

Value round_filter(const Call& call) {
  const Integer digits = integer_or(call.bind("precision")[0], 0);
  if (digits < 0 || digits > 20) {
    fail("round supports 0 to 20 digits");
  }
  if (!call.self.is<double>()) {
    return call.self.integer();
  }
  // Python too rounds the exact decimal expansion, and reads it back.
  const std::string text = fmt::format("{:.{}f}", *call.self.as<double>(), digits);
  return parse_number<double>(call.heap, String::borrow(text)).value_or(NAN);
}

// Collections.

// Follows an `attribute` argument: an index, or names and indices joined by dots.
Value follow(Heap& heap, Value item, const Value* path) {
  heap.spend(1);
  if (!is_given(path)) {
    return item;
  }
  if (!path->is<String>()) {
    return get_item(heap, item, *path);
  }
  for (String rest = path->string();;) {
    const std::size_t dot = search(heap, rest.view(), ".");
    const String part = rest.slice(0, std::min<std::size_t>(dot, rest.size));
    const auto index = parse_number<Integer>(heap, part);
    item = get_item(heap, item, index ? Value(*index) : part);
    if (dot == std::string_view::npos) {
      return item;
    }
    rest = rest.slice(dot + 1, rest.size);
  }
}

// Each item under the key by which it is compared.
std::vector<Entry> keyed(Heap& heap, const Value& items, const Value* case_sensitive,
                         const Value* attribute) {
  std::vector<Entry> entries;
  for (const Value& item : iterate(heap, items)) {
    const Value key = follow(heap, item, attribute);
    const bool fold = key.is<String>() && !is_true(case_sensitive);
    entries.push_back({fold ? change_case(heap, key.string(), Case::lower) : key, item});
  }
  return entries;
}

List sorted(Heap& heap, std::vector<Entry> entries, bool reverse) {
  std::ranges::stable_sort(entries, [&](const Entry& a, const Entry& b) {
    return reverse ? less(heap, b.key, a.key) : less(heap, a.key, b.key);
  });
  List items;
  for (const Entry& entry : entries) {
    items.push(heap, entry.value);
  }
  return items;
}

Value sort_filter(const Call& call) {
  const auto [reverse, case_sensitive, attribute] =
      call.bind("reverse", "case_sensitive", "attribute");
  return sorted(call.heap, keyed(call.heap, call.self, case_sensitive, attribute),
                is_true(reverse));
}

Value dictsort_filter(const Call& call) {
  const auto [case_sensitive, by, reverse] = call.bind("case_sensitive", "by", "reverse");
  const Value half = Integer{by != nullptr && by->string().view() == "value" ? 1 : 0};
  const List items = items_of(call.heap, call.self.dict(), List::Kind::list);
  return sorted(call.heap, keyed(call.heap, items, case_sensitive, &half), is_true(reverse));
}

template <Operator better>
Value extreme_filter(const Call& call) {
  const auto [case_sensitive, attribute] = call.bind("case_sensitive", "attribute");
  const std::vector<Entry> entries = keyed(call.heap, call.self, case_sensitive, attribute);
  const auto best = std::ranges::min_element(entries, [&](const Entry& a, const Entry& b) {
    return apply(call.heap, better, a.key, b.key).truthy();
  });
  return best != entries.end() ? best->value : Undefined{call.name};
}

Value unique_filter(const Call& call) {
  const auto [case_sensitive, attribute] = call.bind("case_sensitive", "attribute");
  std::set<std::string_view> seen_strings;
  List seen_others;
  List items{.kind = List::Kind::generator};
  for (const auto& [key, item] : keyed(call.heap, call.self, case_sensitive, attribute)) {
    if (key.is<String>()) {
      call.heap.spend_on_bytes(key.string().size);
      if (seen_strings.insert(key.string().view()).second) {
        items.push(call.heap, item);
      }
    } else if (apply(call.heap, Operator::not_in, key, seen_others).truthy()) {
      seen_others.push(call.heap, key);
      items.push(call.heap, item);
    }
  }
  return items;
}

Value sum_filter(const Call& call) {
  const auto [attribute, start] = call.bind("attribute", "start");
  Value sum = start != nullptr ? *start : Integer{0};
  for (const Value& item : iterate(call.heap, call.self)) {
    sum = apply(call.heap, Operator::add, sum, follow(call.heap, item, attribute));
  }
  return sum;
}

Value join_filter(const Call& call) {
  const auto [separator, attribute] = call.bind("d", "attribute");
  const String between = separator != nullptr ? to_string(call.heap, *separator) : String{};
  const List items = iterate(call.heap, call.self);
  StringBuilder result(call.heap);
  for (const Value& item : items) {
    result.add(&item == items.data ? String{} : between);
    result.add(to_string(call.heap, follow(call.heap, item, attribute)));
  }
  return result.result();
}

template <Integer index>
Value end_filter(const Call& call) {
  const Value& items = call.alone();
  return get_item(call.heap, items.is<String>() ? items : iterate(call.heap, items), index);
}

Value reverse_filter(const Call& call) {
  if (call.alone().is<String>()) {
    return get_slice(call.heap, call.self, None{}, None{}, Integer{-1});
  }
  List items =
      *get_slice(call.heap, iterate(call.heap, call.self), None{}, None{}, Integer{-1}).as<List>();
  items.kind = List::Kind::generator;
  return items;
}

Value items_filter(const Call& call) {
  return items_of(call.heap, call.alone().is<Undefined>() ? Dict{} : call.self.dict(),
                  List::Kind::generator);
}

// Applies to `item` the filter or test that the first of `arguments` names, with the others.
Value call_by_name(const Call& call, const Builtin* (*find)(std::string_view),
                   std::span<const Value> arguments, const Value& item) {
  const Heap::Level level(call.heap);
  const std::string_view name = arguments[0].string().view();
  const Builtin* builtin = find(name);
  if (builtin == nullptr) {
    fail("'{}' is not supported in {}", name, call.name);
  }
  return builtin->run({call.heap, name, item, arguments.subspan(1), call.named});
}

// `map` and `select` take anything false, such as none, for empty.
List items_or_nothing(const Call& call) {
  return call.self.truthy() ? iterate(call.heap, call.self) : List{};
}

Value map_filter(const Call& call) {
  List results{.kind = List::Kind::generator};
  for (const Value& item : items_or_nothing(call)) {
    if (!call.positional.empty()) {
      results.push(call.heap, call_by_name(call, find_filter, call.positional, item));
      continue;
    }
    const auto [attribute, otherwise] = call.bind("attribute", "default");
    const Value found = follow(call.heap, item, &call.required(attribute));
    const bool use_default = found.is<Undefined>() && is_given(otherwise);
    results.push(call.heap, use_default ? *otherwise : found);
  }
  return results;
}

template <bool keep, bool by_attribute>
Value select_filter(const Call& call) {
  const Value* attribute = nullptr;
  if (by_attribute) {
    attribute = &call.required(call.positional.empty() ? nullptr : call.positional.data());
  }
  const std::span test = call.positional.subspan(by_attribute ? 1 : 0);
  List results{.kind = List::Kind::generator};
  for (const Value& item : items_or_nothing(call)) {
    const Value subject = follow(call.heap, item, attribute);
    if ((test.empty() ? subject : call_by_name(call, find_test, test, subject)).truthy() == keep) {
      results.push(call.heap, item);
    }
  }
  return results;
}

Value length_filter(const Call& call) {
  return count(length(call.heap, call.alone()));
}

Value default_filter(const Call& call) {
  const auto [otherwise, if_false] = call.bind("default_value", "boolean");
  if (call.self.is<Undefined>() || (is_true(if_false) && !call.self.truthy())) {
    return otherwise != nullptr ? *otherwise : String{};
  }
  return call.self;
}

constexpr auto filters = std::to_array<Builtin>({
    {"abs", abs_filter},
    {"capitalize", case_filter<Case::capitalize>},
    {"count", length_filter},
    {"d", default_filter},
    {"default", default_filter},
    {"dictsort", dictsort_filter},
    {"e", escape_filter},
    {"escape", escape_filter},
    {"first", end_filter<0>},
    {"float", float_filter},
    {"format", format_filter},
    {"indent", indent_filter},
    {"int", int_filter},
    {"items", items_filter},
    {"join", join_filter},
    {"last", end_filter<-1>},
    {"length", length_filter},
    {"list", [](const Call& call) -> Value { return iterate(call.heap, call.alone()); }},
    {"lower", case_filter<Case::lower>},
    {"map", map_filter},
    {"max", extreme_filter<Operator::greater>},
    {"min", extreme_filter<Operator::less>},
    {"reject", select_filter<false, false>},
    {"rejectattr", select_filter<false, true>},
    {"replace", replace_filter},
    {"reverse", reverse_filter},
    {"round", round_filter},
    {"safe", safe_filter},
    {"select", select_filter<true, false>},
    {"selectattr", select_filter<true, true>},
    {"sort", sort_filter},
    {"string", string_filter},
    {"sum", sum_filter},
    {"title", case_filter<Case::title_filter>},
    {"tojson", tojson_filter},
    {"trim", trim_filter},
    {"unique", unique_filter},
    {"upper", case_filter<Case::upper>},
});

}  // namespace

const Builtin* find_filter(std::string_view name) {
  return find_builtin(filters, name);
}

}  // namespace headgate::text::jinja
