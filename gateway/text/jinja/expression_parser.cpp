#include "gateway/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "gateway/text/jinja/builtins.h"

namespace headgate::text::jinja {
namespace {

using Kind = Lexeme::Kind;

constexpr int max_nesting = 200;

struct Spelling {
  std::string_view word;
  Operator op;
  int precedence;
};

constexpr int comparing = 0;
constexpr int tightest = 4;
constexpr auto spellings = std::to_array<Spelling>({
    {"==", Operator::equal, comparing},
    {"!=", Operator::not_equal, comparing},
    {"<", Operator::less, comparing},
    {"<=", Operator::less_equal, comparing},
    {">", Operator::greater, comparing},
    {">=", Operator::greater_equal, comparing},
    {"in", Operator::in, comparing},
    {"+", Operator::add, 1},
    {"-", Operator::subtract, 1},
    {"~", Operator::concatenate, 2},
    {"*", Operator::multiply, 3},
    {"/", Operator::divide, 3},
    {"//", Operator::floor_divide, 3},
    {"%", Operator::modulo, 3},
    {"**", Operator::power, tightest},
});

std::optional<Operator> take_operator(ExpressionParser& parser, int precedence) {
  if (precedence == comparing && parser.at("in", 1) && parser.skip("not")) {
    parser.take();
    return Operator::not_in;
  }
  for (const Spelling& spelling : spellings) {
    if (spelling.precedence == precedence && parser.skip(spelling.word)) {
      return spelling.op;
    }
  }
  return std::nullopt;
}

template <typename Number>
Value number_of(const Lexeme& lexeme) {
  Number number{};
  const std::string& text = lexeme.text;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{}) {
    fail_at(lexeme.line, fmt::format("the number {} is out of range", text));
  }
  return number;
}

}  // namespace

ExpressionParser::Level::Level(ExpressionParser& parser) : parser_(parser) {
  if (++parser.depth_ > max_nesting) {
    fail_at(parser.peek().line, fmt::format("nested deeper than {} levels", max_nesting));
  }
}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return program_.lexemes[std::min(position_ + ahead, program_.lexemes.size() - 1)];
}

const Lexeme& ExpressionParser::take() {
  const Lexeme& lexeme = peek();
  ++position_;
  return lexeme;
}

void ExpressionParser::unexpected(std::string_view description) const {
  fail_at(peek().line, fmt::format("expected {}, found '{}'", description, peek().text));
}

const Lexeme& ExpressionParser::expect(Kind kind, std::string_view description) {
  if (peek().kind != kind) {
    unexpected(description);
  }
  return take();
}

bool ExpressionParser::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Kind::name || lexeme.kind == Kind::symbol) && lexeme.text == word;
}

bool ExpressionParser::skip(std::string_view word) {
  const bool found = at(word);
  position_ += found ? 1 : 0;
  return found;
}

void ExpressionParser::expect(std::string_view word) {
  if (!skip(word)) {
    unexpected(fmt::format("'{}'", word));
  }
}

Variable ExpressionParser::variable(std::string_view name) {
  auto& numbers = program_.variable_numbers;
  return {numbers.emplace(name, numbers.size()).first->second, name};
}

template <typename ParseItem>
void ExpressionParser::items_until(std::string_view closing, ParseItem item) {
  while (!skip(closing)) {
    item();
    if (!at(closing)) {
      expect(",");
    }
  }
}

const Expression* ExpressionParser::tuple(bool with_conditional) {
  const auto item = [&] { return with_conditional ? expression() : logical(true); };
  const Expression* first = item();
  if (!at(",")) {
    return first;
  }
  ListLiteral list{List::Kind::tuple, {first}};
  while (skip(",") && !at(")") && peek().kind != Kind::tag_end) {
    list.items.push_back(item());
  }
  return make(first->line, std::move(list));
}

const Expression* ExpressionParser::target() {
  const Level level(*this);
  const int line = peek().line;
  ListLiteral list{List::Kind::tuple};
  do {
    if (skip("(")) {
      list.items.push_back(target());
      expect(")");
      continue;
    }
    const Expression* item = make(line, variable(expect(Kind::name, "a name").text));
    if (skip(".")) {
      item = make(line, Attribute{item, String::borrow(expect(Kind::name, "a name").text)});
    }
    list.items.push_back(item);
  } while (skip(","));
  return list.items.size() == 1 ? list.items[0] : make(line, std::move(list));
}

const Expression* ExpressionParser::expression() {
  const Level level(*this);
  const Expression* result = logical(true);
  while (skip("if")) {
    const Expression* condition = logical(true);
    const Expression* otherwise = skip("else") ? expression() : make(result->line, Value());
    result = make(result->line, Conditional{condition, result, otherwise});
  }
  return result;
}

const Expression* ExpressionParser::logical(bool is_or) {
  const auto operand = [&] { return is_or ? logical(false) : negation(); };
  const Expression* result = operand();
  while (skip(is_or ? "or" : "and")) {
    result = make(result->line, Logical{is_or, result, operand()});
  }
  return result;
}

const Expression* ExpressionParser::negation() {
  if (!at("not")) {
    return comparison();
  }
  const Level level(*this);
  const int line = take().line;
  return make(line, Not{negation()});
}

const Expression* ExpressionParser::comparison() {
  const Expression* first = binary(comparing + 1);
  Comparison chain{first};
  while (const auto op = take_operator(*this, comparing)) {
    chain.links.emplace_back(*op, binary(comparing + 1));
  }
  return chain.links.empty() ? first : make(first->line, std::move(chain));
}

const Expression* ExpressionParser::binary(int precedence) {
  if (precedence > tightest) {
    return with_filters(unary());
  }
  const Expression* result = binary(precedence + 1);
  while (const auto op = take_operator(*this, precedence)) {
    const Expression* right = binary(precedence + 1);
    result = make(right->line, Binary{*op, result, right});
  }
  return result;
}

const Expression* ExpressionParser::unary() {
  if (!at("-") && !at("+")) {
    return with_postfixes(primary());
  }
  const Level level(*this);
  const Lexeme& sign = take();
  return make(sign.line, Signed{sign.text == "-" ? -1 : 1, unary()});
}

const Expression* ExpressionParser::with_filters(const Expression* subject) {
  while (at("|") || at("is")) {
    subject = take().text == "|" ? filter(subject) : test(subject);
  }
  return subject;
}

const Expression* ExpressionParser::filter(const Expression* subject) {
  const Lexeme& name = expect(Kind::name, "a filter's name");
  return make(name.line, Application{subject, "filter", name.text, find_filter(name.text),
                                     at("(") ? arguments() : Arguments{}});
}

const Expression* ExpressionParser::test(const Expression* subject) {
  const bool negated = skip("not");
  const Lexeme& name = expect(Kind::name, "a test's name");
  Application application{subject, "test", name.text, find_test(name.text)};
  const Kind next = peek().kind;
  const bool operand_follows = next == Kind::name     ? !at("else") && !at("or") && !at("and")
                               : next == Kind::symbol ? at("[") || at("{")
                                                      : next != Kind::tag_end;
  if (at("(")) {
    application.arguments = arguments();
  } else if (operand_follows) {
    application.arguments.positional.push_back(with_postfixes(primary()));
  }
  const Expression* result = make(name.line, std::move(application));
  return negated ? make(name.line, Not{result}) : result;
}

const Expression* ExpressionParser::with_postfixes(const Expression* object) {
  while (true) {
    const int line = peek().line;
    if (at("(")) {
      object = make(line, Invocation{object, arguments()});
    } else if (skip("[")) {
      object = subscript(object);
      expect("]");
    } else if (!skip(".")) {
      return object;
    } else if (peek().kind == Kind::integer) {
      object = make(line, Subscript{object, literal()});
    } else {
      object = make(line, Attribute{object, String::borrow(expect(Kind::name, "a name").text)});
    }
  }
}

const Expression* ExpressionParser::subscript(const Expression* object) {
  const int line = peek().line;
  const auto bound = [&] { return at(":") || at("]") ? make(line, Value(None{})) : expression(); };
  const Expression* start = at(":") ? bound() : expression();
  if (!skip(":")) {
    return make(line, Subscript{object, start});
  }
  const Expression* stop = bound();
  if (!at("]")) {
    expect(":");
  }
  return make(line, Slice{object, start, stop, bound()});
}

Arguments ExpressionParser::arguments() {
  Arguments result;
  expect("(");
  items_until(")", [&] {
    if (at("*") || at("**")) {
      fail_at(peek().line, "unpacking arguments with * or ** is not supported");
    }
    if (peek().kind == Kind::name && at("=", 1)) {
      const std::string_view name = take().text;
      take();
      result.named.emplace_back(name, expression());
    } else {
      result.positional.push_back(expression());
    }
  });
  return result;
}

const Expression* ExpressionParser::primary() {
  const int line = peek().line;
  if (skip("(")) {
    const Expression* inner = at(")") ? make(line, ListLiteral{List::Kind::tuple}) : tuple(true);
    expect(")");
    return inner;
  }
  if (skip("[")) {
    ListLiteral list{List::Kind::list};
    items_until("]", [&] { list.items.push_back(expression()); });
    return make(line, std::move(list));
  }
  if (skip("{")) {
    DictLiteral dict;
    items_until("}", [&] {
      const Expression* key = expression();
      expect(":");
      dict.entries.emplace_back(key, expression());
    });
    return make(line, std::move(dict));
  }
  return literal();
}

const Expression* ExpressionParser::literal() {
  const int line = peek().line;
  if (peek().kind == Kind::string) {
    std::string& text = program_.joined_strings.emplace_back();
    while (peek().kind == Kind::string) {
      text += take().text;
    }
    return make(line, Value(String::borrow(text)));
  }
  if (peek().kind == Kind::integer) {
    return make(line, number_of<Integer>(take()));
  }
  if (peek().kind == Kind::real) {
    return make(line, number_of<double>(take()));
  }
  const std::string& name = expect(Kind::name, "an expression").text;
  if (name == "true" || name == "True" || name == "false" || name == "False") {
    return make(line, Value(name == "true" || name == "True"));
  }
  return name == "none" || name == "None" ? make(line, Value(None{})) : make(line, variable(name));
}

}  // namespace headgate::text::jinja
