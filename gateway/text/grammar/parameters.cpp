#include "gateway/text/grammar/parameters.h"

#include "gateway/text/call_dialect.h"
#include "gateway/text/grammar/members.h"

namespace headgate::text::grammar {
namespace {

// The reader takes text for one of the types `readable` wherever it can. That is harmless only if
// the schema allows every value of that type.
std::string lookalikes(const Shapes& shapes, Types readable) {
  Types free = 0;
  for (const Shape& shape : shapes) {
    free |= shape.types & ~shape.constrained;
  }
  std::string forms;
  const auto add = [&](Types type, std::string_view form) {
    if ((readable & ~free & type) != 0) {
      forms += (forms.empty() ? "" : "|") + std::string(form);
    }
  };
  add(type::null, "null|None");
  add(type::boolean, "[tT]rue|[fF]alse");
  add(type::number, R"(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?)");
  add(type::array, R"(\[[^]*\])");
  add(type::object, R"(\{[^]*\})");
  return "(^|\\n)" + std::string(parameter_end) +
         (forms.empty() ? "" : R"(|^[ \t\r\n]*()" + forms + R"()[ \t\r\n]*$)");
}

class XmlNotation final : public Notation {
 public:
  XmlNotation(Values& values, const Parameters& reader)
      : values_(values),
        builder_(values.workshop().builder),
        languages_(values.workshop().languages),
        reader_(reader) {}

  Label member(std::string_view name, const Schemas& value, Label next) override {
    if (name.empty() || name.find_first_of(">\n") != std::string_view::npos) {
      return Builder::nothing;  // no tag can hold it
    }
    return builder_.literal(std::string(parameter_begin).append(name),
                            after_name(value, reader_.types_of(name).bits, next));
  }

  Label other_member(const Shape& shape, const Language& names, const Schemas& value,
                     Label next) override {
    const Language& plain = languages_.intersect(names, languages_.matching(R"(^[^\s<>]+$)"));
    const Label rest = after_name(value, reader_.types_of("").bits, next);
    return builder_.literal(parameter_begin,
                            builder_.call(values_.text(shape, plain, Spelling::raw), rest));
  }

  Label separator(Label next) override { return next; }

 private:
  Label after_name(const Schemas& value, Types readable, Label next) {
    const Shapes& shapes = values_.schema().shapes(value);
    const Language& banned = languages_.matching(lookalikes(shapes, readable));
    Label choice = python_words(value, readable);
    for (const Shape& shape : shapes) {
      choice = builder_.either(values_.body(shape, readable), choice);
      choice = builder_.either(bare_string(shape, banned), choice);
    }
    const std::string closing = "\n" + std::string(parameter_end) + "\n";
    return builder_.literal(">\n", builder_.call(choice, builder_.literal(closing, next)));
  }

  Label bare_string(const Shape& shape, const Language& banned) {
    if (!shape.constants.empty()) {
      std::vector<std::string> words;
      for (const std::string_view word : values_.judge().words(shape)) {
        if (!banned.matches(word)) {
          words.emplace_back(word);
        }
      }
      return builder_.one_of(std::move(words), Builder::done);
    }
    if (values_.judge().types(shape, type::string) == 0) {
      return Builder::nothing;
    }
    const Language* strings = &values_.schema().strings(shape);
    try {
      strings = &languages_.subtract(*strings, banned);
    } catch (const Unenforceable& fault) {
      values_.schema().cannot_enforce(shape.place, "pattern", fault.what());
      strings = &languages_.subtract(languages_.any(), banned);
    }
    return values_.text(shape, *strings, Spelling::raw);
  }

  // Some templates write these, and so their models do.
  Label python_words(const Schemas& schemas, Types readable) {
    std::vector<std::string> words;
    for (const auto& [word, meaning] :
         {std::pair("True", Json(true)), std::pair("False", Json(false)),
          std::pair("None", Json())}) {
      if ((type_of(meaning) & readable) != 0 && values_.judge().admits(schemas, meaning)) {
        words.emplace_back(word);
      }
    }
    return builder_.one_of(std::move(words), Builder::done);
  }

  Values& values_;
  Builder& builder_;
  Languages& languages_;
  const Parameters& reader_;
};

}  // namespace

Label write_parameters(Values& values, const Shape& shape, const Parameters& reader) {
  XmlNotation notation(values, reader);
  if (!shape.constants.empty()) {
    values.schema().cannot_enforce(shape.place, shape.constants.front()->keyword,
                                   "this model writes each argument apart from the others");
  }
  if (values.judge().types(shape, type::object) == 0) {
    return Builder::nothing;
  }
  return write_members(values, shape, notation, Builder::done, Builder::done);
}

}  // namespace headgate::text::grammar
