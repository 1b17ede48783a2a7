#include "gateway/text/grammar/members.h"

#include <algorithm>

namespace headgate::text::grammar {
namespace {

// Names that match the same ones of `patternProperties`.
struct Region {
  const Language* names;
  std::vector<const Language*> matched;
};

std::vector<Region> regions(const Shape& shape, std::span<const Property> named,
                            Languages& languages) {
  std::vector<std::string_view> taken(named.size());
  std::ranges::transform(named, taken.begin(), &Property::name);
  std::vector<Region> all{{&languages.subtract(languages.any(), languages.words(taken))}};
  for (const Contents* part : shape.contents) {
    for (const auto& [pattern, schema] : part->patterned) {
      for (std::size_t i = all.size(); i-- > 0;) {
        languages.budget().spend(32 + all[i].matched.size());
        Region inside{&languages.intersect(*all[i].names, *pattern), all[i].matched};
        inside.matched.push_back(pattern);
        all[i].names = &languages.subtract(*all[i].names, *pattern);
        all.push_back(std::move(inside));
      }
      std::erase_if(all, [](const Region& region) { return region.names->empty(); });
    }
  }
  return all;
}

// The strings of a shape under `propertyNames`.
const Language& names_of(Values& values, const Shape& shape) {
  Judge& judge = values.judge();
  std::vector<std::string_view> words;
  if (!shape.constants.empty()) {
    words = judge.words(shape);
  } else if (judge.types(shape, type::string) != 0) {
    return values.schema().strings(shape);
  }
  return values.schema().languages().words(std::move(words));
}

// One member that the schema does not name.
Label other_member(Values& values, const Shape& shape, std::span<const Property> named,
                   Notation& notation, Label next) {
  Schema& schema = values.schema();
  Label choice = Builder::nothing;
  try {
    for (const auto& [names, matched] : regions(shape, named, schema.languages())) {
      if (matched.empty() && !shape.allows_unmatched_names()) {
        continue;
      }
      const Schemas value = shape.other_member(matched);
      for (const Shape& name : schema.shapes(shape.names())) {
        const Language& allowed = schema.languages().intersect(*names, names_of(values, name));
        choice = values.workshop().builder.either(notation.other_member(name, allowed, value, next),
                                                  choice);
      }
    }
  } catch (const Unenforceable& fault) {
    schema.cannot_enforce(shape.place, "additionalProperties", fault.what());
  }
  return choice;
}

}  // namespace

Label write_members(Values& values, const Shape& shape, Notation& notation, Label after_none,
                    Label after_some) {
  Builder& builder = values.workshop().builder;
  const std::vector<Property> named = shape.properties();
  if (named.size() > max_properties) {
    throw TooLarge("an object has more than " + std::to_string(max_properties) + " properties");
  }
  const std::size_t required = std::ranges::count(named, true, &Property::required);
  const Count count = shape.property_count;
  values.schema().languages().budget().spend(named.size() * (16 + shape.weight()));
  if ((count & Count{.least = static_cast<std::uint32_t>(required)}).empty()) {
    return Builder::nothing;
  }
  if (count.least > std::max<std::size_t>(required, 1)) {
    values.schema().cannot_enforce(shape.place, "minProperties",
                                   "it is above both 1 and the number of required properties");
  }

  const Count most{.most = count.most};
  const auto with_room_for = [&](std::uint32_t members, Label next) {
    if (count.most == Count::unbounded) {
      return next;
    }
    return members > count.most ? Builder::nothing
                                : builder.check({.most = count.most - members}, next);
  };

  // From the last property to the first. `pick` writes this member or, if it may, a later one.
  Label pick = Builder::nothing;
  Label after_member = after_some;
  if (shape.is_open()) {
    after_member = builder.declare();
    pick = other_member(values, shape, named, notation, builder.tally(most, after_member));
    builder.define(after_member,
                   builder.either(with_room_for(1, notation.separator(pick)), after_some));
  }
  const Schemas names = shape.names();
  std::uint32_t required_later = 0;
  for (auto property = named.rbegin(); property != named.rend(); ++property) {
    Label member = Builder::nothing;
    if (names.empty() || values.judge().admits(names, Json(property->name))) {
      member = notation.member(property->name, shape.member(property->name),
                               builder.tally(most, after_member));
      member = with_room_for(required_later + 1, member);
    }
    pick = builder.either(member, property->required ? Builder::nothing : pick);
    required_later += property->required ? 1 : 0;
    after_member = builder.either(with_room_for(1, notation.separator(pick)),
                                  required_later == 0 ? after_some : Builder::nothing);
  }
  return builder.either(with_room_for(1, pick),
                        required == 0 && count.least == 0 ? after_none : Builder::nothing);
}

}  // namespace headgate::text::grammar
