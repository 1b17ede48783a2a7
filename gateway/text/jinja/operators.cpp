#include "gateway/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gateway/text/jinja/builtins.h"
#include "gateway/text/jinja/print.h"
#include "gateway/text/jinja/strings.h"
#include "gateway/text/utf8.h"

namespace headgate::text::jinja {
namespace {

__extension__ using Wide = __int128;

Integer narrow(Wide value) {
  if (value < std::numeric_limits<Integer>::min() || value > std::numeric_limits<Integer>::max()) {
    fail("integers beyond 64 bits are not supported");
  }
  return static_cast<Integer>(value);
}

Integer integer_power(Integer base, Integer exponent) {
  Integer result = 1;
  for (; exponent > 0; exponent /= 2) {
    result = narrow(Wide{result} * (exponent % 2 == 1 ? base : 1));
    base = exponent > 1 ? narrow(Wide{base} * base) : base;
  }
  return result;
}

// Python rounds quotients down, so a remainder has the sign of the divisor.
template <typename Number>
Number floored(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

Integer integer_arithmetic(Operator op, Wide a, Wide b) {
  switch (op) {
    case Operator::add:
      return narrow(a + b);
    case Operator::subtract:
      return narrow(a - b);
    case Operator::multiply:
      return narrow(a * b);
    case Operator::floor_divide:
      return narrow((a - floored(a % b, b)) / b);
    case Operator::modulo:
      return narrow(floored(a % b, b));
    default:
      return integer_power(narrow(a), narrow(b));
  }
}

double real_arithmetic(Operator op, double a, double b) {
  switch (op) {
    case Operator::add:
      return a + b;
    case Operator::subtract:
      return a - b;
    case Operator::multiply:
      return a * b;
    case Operator::divide:
      return a / b;
    case Operator::floor_divide:
      return std::copysign(std::round((a - floored(std::fmod(a, b), b)) / b), a / b);
    case Operator::modulo:
      return std::copysign(floored(std::fmod(a, b), b), b);
    default:
      return std::pow(a, b);
  }
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  const auto a = left.to_number();
  const auto b = right.to_number();
  if (!a || !b) {
    if (left.is<Undefined>() || right.is<Undefined>()) {
      (left.is<Undefined>() ? left : right).reject("use");
    }
    fail("unsupported operand types: {} and {}", left.type_name(), right.type_name());
  }
  const bool divides =
      op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
  const bool inverts = op == Operator::power && *b < 0;
  if ((divides && *b == 0) || (inverts && *a == 0)) {
    fail("division by zero");
  }
  if (left.is<double>() || right.is<double>() || op == Operator::divide || inverts) {
    return real_arithmetic(op, *a, *b);
  }
  return integer_arithmetic(op, left.integer(), right.integer());
}

Value add(Heap& heap, const Value& left, const Value& right) {
  if (const auto *a = left.as<String>(), *b = right.as<String>(); a != nullptr && b != nullptr) {
    if (!a->markup && !b->markup) {
      return StringBuilder(heap).add(*a).add(*b).result();
    }
    String sum = StringBuilder(heap).add(escape_html(heap, *a)).add(escape_html(heap, *b)).result();
    sum.markup = true;
    return sum;
  }
  if (const List *a = as_sequence(left), *b = as_sequence(right);
      a != nullptr && b != nullptr && a->kind == b->kind) {
    List sum = *a;
    for (const Value& item : *b) {
      sum.push(heap, item);
    }
    return sum;
  }
  return arithmetic(Operator::add, left, right);
}

Value multiply(Heap& heap, const Value& left, const Value& right) {
  const Value& repeated = left.to_integer() ? right : left;
  const auto times = (left.to_integer() ? left : right).to_integer();
  const List* list = as_sequence(repeated);
  if (!times || (list == nullptr && !repeated.is<String>())) {
    return arithmetic(Operator::multiply, left, right);
  }
  Value product = list != nullptr ? Value(List{.kind = list->kind})
                                  : String{.markup = repeated.string().markup};
  const Integer copies = repeated.truthy() ? std::max<Integer>(*times, 0) : 0;
  heap.spend(copies);
  for (Integer i = 0; i < copies; ++i) {
    product = add(heap, product, repeated);
  }
  return product;
}

Value modulo(Heap& heap, const Value& left, const Value& right) {
  if (!left.is<String>()) {
    return arithmetic(Operator::modulo, left, right);
  }
  return percent_format(heap, left.string(), unpacked(right));
}

bool contains(Heap& heap, const Value& container, const Value& item) {
  if (const auto* text = container.as<String>()) {
    return search(heap, text->view(), item.string().view()) != std::string_view::npos;
  }
  if (const auto* dict = container.as<Dict>()) {
    return dict->find(heap, item) != nullptr;
  }
  return std::ranges::any_of(iterate(heap, container), [&](const Value& other) {
    heap.spend(1);
    return equal(heap, item, other);
  });
}

// An entry, a namespace's member, an element or a character.
std::optional<Value> find_item(Heap& heap, const Value& object, const Value& key) {
  const Value* found = nullptr;
  const auto index = key.to_integer();
  if (const auto* dict = object.as<Dict>()) {
    found = dict->find(heap, key);
  } else if (object.is<Namespace*>() && key.is<String>()) {
    found = (*object.as<Namespace*>())->find(heap, key.string().view());
  } else if (const auto* list = object.as<List>();
             list != nullptr && index && list->kind != List::Kind::generator) {
    const Integer position = *index < 0 ? *index + list->size : *index;
    found = position >= 0 && position < list->size ? list->data + position : nullptr;
  } else if (const auto* text = object.as<String>();
             text != nullptr && index && *index < text->size) {
    const std::size_t begin = offset_of(heap, *text, *index);
    const std::size_t end = *index == -1 ? text->size : offset_of(heap, *text, *index + 1);
    return begin < end ? std::optional(text->slice(begin, end)) : std::nullopt;
  } else if (object.is<Undefined>()) {
    object.reject("look into");
  }
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

List slice_list(Heap& heap, const List& list, const Value& start, const Value& stop, Integer step) {
  const Integer size = list.size;
  const Integer lowest = step > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool high) {
    const Integer index = given.is<None>() ? (high ? size : -size - 1) : given.integer();
    return std::clamp(index < 0 ? index + size : index, lowest, size + lowest);
  };
  const Integer first = bound(start, step < 0);
  const Integer last = bound(stop, step > 0);
  if (step == 1) {
    return {list.data + first, list.buffer,
            static_cast<std::uint32_t>(std::max(first, last) - first), list.kind};
  }
  List result{.kind = list.kind};
  for (Wide i = first; step > 0 ? i < last : i > last; i += step) {
    result.push(heap, list.data[static_cast<std::size_t>(i)]);
  }
  return result;
}

}  // namespace

Value apply(Heap& heap, Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::add:
      return add(heap, left, right);
    case Operator::multiply:
      return multiply(heap, left, right);
    case Operator::modulo:
      return modulo(heap, left, right);
    case Operator::concatenate:
      return StringBuilder(heap).add(to_string(heap, left)).add(to_string(heap, right)).result();
    case Operator::equal:
      return equal(heap, left, right);
    case Operator::not_equal:
      return !equal(heap, left, right);
    case Operator::less:
      return less(heap, left, right);
    case Operator::less_equal:
      return less(heap, left, right) || equal(heap, left, right);
    case Operator::greater:
      return apply(heap, Operator::less, right, left);
    case Operator::greater_equal:
      return apply(heap, Operator::less_equal, right, left);
    case Operator::in:
      return contains(heap, right, left);
    case Operator::not_in:
      return !contains(heap, right, left);
    default:
      return arithmetic(op, left, right);
  }
}

Value get_attribute(Heap& heap, const Value& object, const String& name) {
  if (const auto method = find_method(heap, object, name.view())) {
    return *method;
  }
  return find_item(heap, object, name).value_or(Undefined{name.view()});
}

Value get_item(Heap& heap, const Value& object, const Value& key) {
  if (const auto item = find_item(heap, object, key)) {
    return *item;
  }
  if (const auto* name = key.as<String>()) {
    return find_method(heap, object, name->view()).value_or(Undefined{name->view()});
  }
  return Undefined{"an element"};
}

Value get_slice(Heap& heap, const Value& object, const Value& start, const Value& stop,
                const Value& step) {
  const Integer stride = step.is<None>() ? 1 : step.integer();
  if (stride == 0) {
    fail("a slice's step cannot be zero");
  }
  if (const auto* list = object.as<List>();
      list != nullptr && list->kind != List::Kind::generator) {
    return slice_list(heap, *list, start, stop, stride);
  }
  const auto* text = object.as<String>();
  if (text == nullptr) {
    object.reject("slice");
  }
  if (stride == 1) {
    const std::size_t begin = start.is<None>() ? 0 : offset_of(heap, *text, start.integer());
    const std::size_t end = stop.is<None>() ? text->size : offset_of(heap, *text, stop.integer());
    return text->slice(begin, std::max(begin, end));
  }
  StringBuilder result(heap);
  for (const Value& character : slice_list(heap, iterate(heap, object), start, stop, stride)) {
    result.add(character.string());
  }
  return result.result();
}

std::size_t length(Heap& heap, const Value& value) {
  if (const auto* text = value.as<String>()) {
    heap.spend_on_bytes(text->size);
    return utf8::length(text->view());
  }
  if (const auto* dict = value.as<Dict>()) {
    return dict->size;
  }
  if (const auto* list = value.as<List>(); list != nullptr && list->kind != List::Kind::generator) {
    return list->size;
  }
  if (!value.is<Undefined>()) {
    value.reject("take the length of");
  }
  return 0;
}

}  // namespace headgate::text::jinja
