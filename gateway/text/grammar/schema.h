// One JSON Schema document, read on demand into shapes.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "gateway/text/grammar/keywords.h"
#include "gateway/text/grammar/references.h"

namespace headgate::text::grammar {

// A value satisfies at least one.
using Shapes = std::vector<Shape>;

class Schema {
 public:
  // `tool` is for errors. The arguments must outlive the object. `detailed` is as in Keywords.
  Schema(const Json& root, std::string_view tool, bool strict, Languages& languages,
         Types detailed = type::any)
      : root_(root),
        tool_(tool),
        strict_(strict),
        languages_(languages),
        keywords_(languages, detailed),
        references_(root) {}

  Languages& languages() { return languages_; }

  // Throws SchemaError and TooLarge. The result lives as long as this object.
  const Shapes& shapes(const Schemas& schemas);

  // The strings that the shape's patterns and formats allow.
  const Language& strings(const Shape& shape);

  // Throws SchemaError; but if the schema is not strict, leaves the keyword to the model.
  void cannot_enforce(const Json* place, std::string_view keyword, std::string_view reason) const;

 private:
  const Shapes& single(const Json& schema);
  Shapes read(const Json& schema);
  Shapes combine(const Json& schema, std::string_view keyword, const Json& value);
  Shapes product(const Shapes& first, const Shapes& second);

  const Json& root_;
  std::string_view tool_;
  bool strict_;
  Languages& languages_;
  Keywords keywords_;
  References references_;
  std::map<const Json*, Shapes> singles_;
  std::map<Schemas, Shapes> products_;
  std::vector<const Json*> open_;  // being read
};

}  // namespace headgate::text::grammar
