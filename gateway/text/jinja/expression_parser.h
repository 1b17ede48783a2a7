// Parses expressions with Jinja's grammar and precedence. Everything throws TemplateError.
#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "gateway/text/jinja/syntax.h"

namespace headgate::text::jinja {

// Reads the program's lexemes in order, and adds the nodes that it makes to the program.
class ExpressionParser {
 public:
  explicit ExpressionParser(Program& program) : program_(program) {}

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& take();
  const Lexeme& expect(Lexeme::Kind kind, std::string_view description);

  // These take a keyword or a symbol.
  bool at(std::string_view word, std::size_t ahead = 0) const;
  bool skip(std::string_view word);
  void expect(std::string_view word);

  const Expression* expression();

  // One expression, or several with commas. In the head of `if` and `for`, an `if` ends it.
  const Expression* tuple(bool with_conditional);

  const Expression* target();

  // `name(arguments)` after a bar.
  const Expression* filter(const Expression* subject);

  Variable variable(std::string_view name);

  template <typename Form>
  const Expression* make(int line, Form form) {
    return &program_.expressions.emplace_back(Expression{line, std::move(form)});
  }

  // One level of nesting, for as long as it lives.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --parser_.depth_; }

   private:
    ExpressionParser& parser_;
  };

 private:
  [[noreturn]] void unexpected(std::string_view description) const;

  const Expression* logical(bool is_or);
  const Expression* negation();
  const Expression* comparison();
  const Expression* binary(int precedence);
  const Expression* unary();
  const Expression* with_filters(const Expression* subject);
  const Expression* test(const Expression* subject);
  const Expression* with_postfixes(const Expression* object);
  const Expression* subscript(const Expression* object);
  const Expression* primary();
  const Expression* literal();
  Arguments arguments();

  // Calls `item` for each item up to `closing`; a last comma is allowed.
  template <typename ParseItem>
  void items_until(std::string_view closing, ParseItem item);

  Program& program_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace headgate::text::jinja
