#include "gateway/text/grammar/judge.h"

#include <algorithm>

#include "gateway/text/utf8.h"

namespace headgate::text::grammar {
namespace {

constexpr int max_comparison_depth = 4;

template <class Test>
bool for_all_types(Types types, Test test) {
  for (Types type = 1; type <= types; type *= 2) {
    if ((types & type) != 0 && !test(type)) {
      return false;
    }
  }
  return true;
}

}  // namespace

const Language& Judge::numbers(const Shape& shape, bool whole) {
  try {
    return schema_.languages().numbers(shape.numbers, whole);
  } catch (const Unenforceable& fault) {
    schema_.cannot_enforce(shape.place, "multipleOf", fault.what());
    return schema_.languages().numbers({shape.numbers.low, shape.numbers.high}, whole);
  }
}

bool Judge::admits(const Schemas& schemas, const Json& value, Doubt doubt) {
  if (++depth_ > 2 * max_nesting) {
    throw TooLarge("a constant in it meets schemas more than " + std::to_string(2 * max_nesting) +
                   " deep");
  }
  const bool admitted = std::ranges::any_of(
      schema_.shapes(schemas), [&](const Shape& shape) { return admits(shape, value, doubt); });
  --depth_;
  return admitted;
}

bool Judge::admits(const Shape& shape, const Json& value, Doubt doubt) {
  const Doubt opposite = doubt == Doubt::admits ? Doubt::refuses : Doubt::admits;
  const auto takes_it = [&](const Rivals& rivals) {
    return std::ranges::any_of(rivals.schemas, [&](const Json& rival) {
      return &rival != rivals.except && admits(Schemas{&rival}, value, opposite);
    });
  };
  return admits_own(shape, value, doubt) && std::ranges::none_of(shape.rivals, takes_it);
}

bool Judge::admits_own(const Shape& shape, const Json& value, Doubt doubt) {
  Budget& budget = schema_.languages().budget();
  budget.spend(shape.weight() * (1 + (value.is_string() ? value.get_string().size() / 8 : 0)));
  const Types type = type_of(value);
  if ((shape.types & type) == 0 || (shape.constrained & type) == 0) {
    return (shape.types & type) != 0;
  }
  for (const Constants* constants : shape.constants) {
    const std::string key = identity(value);
    budget.spend(key.size() / 4);
    if (!constants->identities.contains(key)) {
      return false;
    }
  }
  if (value.is_number()) {
    return numbers(shape, type == type::integer).matches(decimal(number_of(value)));
  }
  if (value.is_string()) {
    return doubt == Doubt::admits ? admits_text(shape.widened(), value.get_string())
                                  : admits_text(shape, value.get_string());
  }
  if (value.is_array()) {
    std::size_t index = 0;
    return shape.item_count.has(value.get_array().size()) &&
           std::ranges::all_of(value.get_array(), [&](const Json& item) {
             return admits(shape.item(index++), item, doubt);
           });
  }
  return !value.is_object() || admits_members(shape, value.get_object(), doubt);
}

bool Judge::admits_text(const Shape& shape, std::string_view text) {
  return shape.length.has(utf8::length(text)) && schema_.strings(shape).matches(text);
}

bool Judge::admits_members(const Shape& shape, const boost::json::object& object, Doubt doubt) {
  const auto has_required = [&](const Contents* part) {
    schema_.languages().budget().spend(part->required.size());
    return std::ranges::all_of(part->required,
                               [&](std::string_view name) { return object.contains(name); });
  };
  const auto fits = [&](const boost::json::key_value_pair& member) {
    schema_.languages().budget().spend(shape.weight());
    return admits(shape.names(), Json(member.key()), doubt) &&
           admits(shape.member(member.key()), member.value(), doubt);
  };
  return shape.property_count.has(object.size()) &&
         std::ranges::all_of(shape.contents, has_required) && std::ranges::all_of(object, fits);
}

std::vector<const Json*> Judge::constants(const Shape& shape) {
  std::vector<const Json*> kept;
  for (const Json& value : shape.constants.front()->values) {
    if (admits(shape, value, Doubt::refuses)) {
      kept.push_back(&value);
    }
  }
  return kept;
}

std::vector<std::string_view> Judge::words(const Shape& shape) {
  std::vector<std::string_view> kept;
  for (const Json* constant : constants(shape)) {
    if (constant->is_string()) {
      kept.push_back(constant->get_string());
    }
  }
  return kept;
}

Types Judge::types(const Shape& shape, Types wanted) {
  Types left = shape.types & wanted;
  const auto each_rival = [&](auto visit) {
    for (const Rivals& rivals : shape.rivals) {
      for (const Json& rival : rivals.schemas) {
        if (&rival != rivals.except) {
          for (const Shape& theirs : schema_.shapes({&rival})) {
            schema_.languages().budget().spend(1);
            visit(rivals, theirs);
          }
        }
      }
    }
  };
  each_rival(
      [&](const Rivals&, const Shape& theirs) { left &= ~(theirs.types & ~theirs.constrained); });
  each_rival([&](const Rivals& rivals, const Shape& theirs) {
    // Fractions are not written apart from integers.
    const Types written = (left & type::fraction) != 0 ? left | type::integer : left;
    if (!for_all_types(written & theirs.types,
                       [&](Types type) { return apart(shape, theirs, type, 0); })) {
      schema_.cannot_enforce(rivals.place, rivals.keyword,
                             rivals.except != nullptr
                                 ? "a value may satisfy two of its branches; anyOf allows that"
                                 : "it rules out only some values of a type");
    }
  });
  return left;
}

bool Judge::apart(const Schemas& ours, const Schemas& theirs, int depth) {
  if (depth > max_comparison_depth) {
    return false;
  }
  for (const Shape& one : schema_.shapes(ours)) {
    for (const Shape& other : schema_.shapes(theirs)) {
      schema_.languages().budget().spend(1);
      if (!for_all_types(one.types & other.types,
                         [&](Types type) { return apart(one, other, type, depth); })) {
        return false;
      }
    }
  }
  return true;
}

bool Judge::apart(const Shape& ours, const Shape& theirs, Types type, int depth) {
  if (!ours.constants.empty() || !theirs.constants.empty()) {
    const Shape& listed = ours.constants.empty() ? theirs : ours;
    return std::ranges::none_of(listed.constants.front()->values, [&](const Json& value) {
      return admits_own(ours, value, Doubt::refuses) && admits_own(theirs, value, Doubt::admits);
    });
  }
  if (type == type::object) {
    return objects_apart(ours, theirs, depth);
  }
  const Shape both = ours & theirs.widened();
  schema_.languages().budget().spend(both.weight());
  if (type == type::string) {
    return both.length.empty() || schema_.strings(both).empty();
  }
  if (type == type::array) {
    const std::size_t certain =
        std::min<std::size_t>(both.item_count.least, both.prefix_size() + 1);
    for (std::size_t i = 0; i < certain; ++i) {
      if (apart(ours.item(i), theirs.item(i), depth + 1)) {
        return true;
      }
    }
    return both.item_count.empty();
  }
  return (type & type::number) != 0 && numbers(both, type == type::integer).empty();
}

bool Judge::objects_apart(const Shape& ours, const Shape& theirs, int depth) {
  const auto may_write = [&](std::string_view name) {
    return ours.is_open() || std::ranges::any_of(ours.contents, [&](const Contents* part) {
             schema_.languages().budget().spend(1 + part->required.size() / 4);
             return (part->properties != nullptr && part->properties->contains(name)) ||
                    std::ranges::count(part->required, name) > 0;
           });
  };
  for (const Shape* side : {&theirs, &ours}) {
    for (const Contents* part : side->contents) {
      for (const std::string_view name : part->required) {
        schema_.languages().budget().spend(ours.weight() + theirs.weight());
        if (!may_write(name) || apart(ours.member(name), theirs.member(name), depth + 1)) {
          return true;
        }
      }
    }
  }
  return (ours.property_count & theirs.property_count).empty();
}

}  // namespace headgate::text::grammar
