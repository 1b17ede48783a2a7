// A parsed template.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "gateway/text/jinja/lexer.h"
#include "gateway/text/jinja/operators.h"
#include "gateway/text/jinja/value.h"

namespace headgate::text::jinja {

struct Expression;
using Expressions = std::vector<const Expression*>;
using Block = std::vector<const Statement*>;

// Variables with the same name have the same number, which is what scopes compare.
struct Variable {
  std::uint32_t number = 0;
  std::string_view name;
};

struct Arguments {
  Expressions positional;
  std::vector<std::pair<std::string_view, const Expression*>> named;
};

struct ListLiteral {
  List::Kind kind;
  Expressions items;
};

struct DictLiteral {
  std::vector<std::pair<const Expression*, const Expression*>> entries;
};

struct Attribute {
  const Expression* object;
  String name;
};

struct Subscript {
  const Expression* object;
  const Expression* key;
};

struct Slice {
  const Expression* object;
  const Expression* start;
  const Expression* stop;
  const Expression* step;
};

struct Invocation {
  const Expression* callee;
  Arguments arguments;
};

// A filter or a test. As in Jinja, an unknown one is an error only where it is reached.
struct Application {
  const Expression* subject;
  std::string_view role;  // "filter" or "test"
  std::string_view name;
  const Builtin* builtin;
  Arguments arguments;
};

struct Not {
  const Expression* operand;
};

struct Signed {
  Integer sign;
  const Expression* operand;
};

struct Binary {
  Operator op;
  const Expression* left;
  const Expression* right;
};

// a < b <= c
struct Comparison {
  const Expression* first;
  std::vector<std::pair<Operator, const Expression*>> links;
};

struct Logical {
  bool stops_at;  // true for `or`, false for `and`
  const Expression* left;
  const Expression* right;
};

struct Conditional {
  const Expression* condition;
  const Expression* then;
  const Expression* otherwise;
};

// What a block writes, as a string; the block has its own scope.
struct Capture {
  const Block* body;
};

struct Expression {
  int line;
  std::variant<Value, Variable, ListLiteral, DictLiteral, Attribute, Subscript, Slice, Invocation,
               Application, Not, Signed, Binary, Comparison, Logical, Conditional, Capture>
      form;
};

struct Output {
  const Expression* value;
};

struct If {
  std::vector<std::pair<const Expression*, Block>> branches;  // `else` has no condition
};

// A target is a Variable, a ListLiteral of targets, or a namespace's Attribute.
struct For {
  const Expression* target;
  const Expression* items;
  const Expression* condition;  // may be null
  Variable loop;
  Block body;
  Block otherwise;
};

struct Set {
  const Expression* target;
  const Expression* value;
};

struct MacroDefinition {
  Variable name;
  std::vector<std::string_view> parameter_names;
  std::vector<std::pair<Variable, const Expression*>> parameters;  // with their defaults
  Block body;
};

// How a block ends.
enum class Flow : std::uint8_t { next, break_loop, continue_loop };

struct Statement {
  int line;
  std::variant<Output, If, For, Set, MacroDefinition, Flow> form;
};

// Nodes point to each other and into the lexemes; the program owns them all.
struct Program {
  std::vector<Lexeme> lexemes;
  std::deque<std::string> joined_strings;
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  std::deque<Block> captured_blocks;
  std::map<std::string_view, std::uint32_t> variable_numbers;
  Block body;
};

}  // namespace headgate::text::jinja
