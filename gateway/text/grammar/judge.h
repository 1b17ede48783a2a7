// Decides what a shape leaves of its constants, and of its types once its rivals are ruled out.
#pragma once

#include <vector>

#include "gateway/text/grammar/schema.h"

namespace headgate::text::grammar {

// Throws SchemaError and TooLarge.
class Judge {
 public:
  explicit Judge(Schema& schema) : schema_(schema) {}

  // True only if the value validates.
  bool admits(const Schemas& schemas, const Json& value) {
    return admits(schemas, value, Doubt::refuses);
  }

  // For a shape with constants: those that satisfy all of it.
  std::vector<const Json*> constants(const Shape& shape);
  // Those of them that are strings.
  std::vector<std::string_view> words(const Shape& shape);

  // For a shape without: the types among `wanted` of which no output satisfies a rival. Refuses a
  // rival that takes only some outputs of a type.
  Types types(const Shape& shape, Types wanted);

  // The numbers that the shape allows.
  const Language& numbers(const Shape& shape, bool whole);

 private:
  // What becomes of a string that may or may not have a format. For a rival it is the opposite.
  enum class Doubt : std::uint8_t { refuses, admits };

  bool admits(const Schemas& schemas, const Json& value, Doubt doubt);
  bool admits(const Shape& shape, const Json& value, Doubt doubt);
  bool admits_own(const Shape& shape, const Json& value, Doubt doubt);
  bool admits_text(const Shape& shape, std::string_view text);
  bool admits_members(const Shape& shape, const boost::json::object& object, Doubt doubt);

  // True only if no output for `ours` satisfies `theirs`.
  bool apart(const Schemas& ours, const Schemas& theirs, int depth);
  bool apart(const Shape& ours, const Shape& theirs, Types type, int depth);
  bool objects_apart(const Shape& ours, const Shape& theirs, int depth);

  Schema& schema_;
  int depth_ = 0;  // of `admits`
};

}  // namespace headgate::text::grammar
