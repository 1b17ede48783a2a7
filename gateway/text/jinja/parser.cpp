#include "gateway/text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "gateway/text/jinja/expression_parser.h"

namespace headgate::text::jinja {
namespace {

using Kind = Lexeme::Kind;
using Form = decltype(Statement::form);

class StatementParser {
 public:
  explicit StatementParser(Program& program) : program_(program), in_(program) {}

  // Stops at the name of a tag among `closers`, or at the end of the template.
  Block statements(std::initializer_list<std::string_view> closers) {
    const ExpressionParser::Level level(in_);
    Block block;
    while (in_.peek().kind != Kind::end) {
      const Lexeme& start = in_.take();
      if (start.kind == Kind::statement_start &&
          std::ranges::any_of(closers, [&](std::string_view name) { return in_.at(name); })) {
        break;
      }
      Form form = statement(start);
      block.push_back(&program_.statements.emplace_back(Statement{start.line, std::move(form)}));
    }
    return block;
  }

 private:
  Form statement(const Lexeme& start) {
    if (start.kind == Kind::text) {
      return Output{in_.make(start.line, Value(String::borrow(start.text)))};
    }
    Form form = start.kind == Kind::output_start ? Output{in_.tuple(true)} : tag();
    end_tag();
    return form;
  }

  void end_tag() { in_.expect(Kind::tag_end, "the end of the tag"); }

  // From the end of the opening tag to the name of the closing one.
  Block body(const Lexeme& opener, std::initializer_list<std::string_view> closers) {
    in_.skip(":");
    end_tag();
    Block block = statements(closers);
    if (in_.peek().kind == Kind::end) {
      fail_at(opener.line, fmt::format("'{0}' has no 'end{0}'", opener.text));
    }
    return block;
  }

  // A body whose output is a value, and which no `break` can leave.
  Block enclosed_body(const Lexeme& opener) {
    const int outer_loops = std::exchange(loops_, 0);
    Block block = body(opener, {"end" + opener.text});
    loops_ = outer_loops;
    in_.take();
    return block;
  }

  Form tag() {
    const Lexeme& name = in_.expect(Kind::name, "a tag's name");
    if (name.text == "if") {
      return if_tag(name);
    }
    if (name.text == "for") {
      return for_tag(name);
    }
    if (name.text == "set") {
      const Expression* target = in_.target();
      return Set{target, in_.skip("=") ? in_.tuple(true) : capture(name, in_.skip("|"))};
    }
    if (name.text == "macro") {
      return macro_tag(name);
    }
    if (name.text == "filter" || name.text == "generation") {
      return Output{capture(name, name.text == "filter")};
    }
    if (loops_ > 0 && (name.text == "break" || name.text == "continue")) {
      return name.text == "break" ? Flow::break_loop : Flow::continue_loop;
    }
    fail_at(name.line, fmt::format("the tag '{}' is not supported here", name.text));
  }

  If if_tag(const Lexeme& name) {
    If result;
    do {
      const Expression* condition = in_.tuple(false);
      result.branches.emplace_back(condition, body(name, {"elif", "else", "endif"}));
    } while (in_.skip("elif"));
    if (in_.skip("else")) {
      result.branches.emplace_back(nullptr, body(name, {"endif"}));
    }
    in_.take();
    return result;
  }

  For for_tag(const Lexeme& name) {
    For result{.target = in_.target(), .loop = in_.variable("loop")};
    in_.expect("in");
    result.items = in_.tuple(false);
    result.condition = in_.skip("if") ? in_.expression() : nullptr;
    if (in_.at("recursive")) {
      fail_at(name.line, "recursive loops are not supported");
    }
    ++loops_;
    result.body = body(name, {"else", "endfor"});
    --loops_;
    if (in_.skip("else")) {
      result.otherwise = body(name, {"endfor"});
    }
    in_.take();
    return result;
  }

  MacroDefinition macro_tag(const Lexeme& name) {
    MacroDefinition result{.name = in_.variable(in_.expect(Kind::name, "the macro's name").text)};
    in_.expect("(");
    while (!in_.skip(")")) {
      if (!result.parameters.empty()) {
        in_.expect(",");
      }
      const Variable parameter = in_.variable(in_.expect(Kind::name, "a parameter").text);
      result.parameter_names.push_back(parameter.name);
      result.parameters.emplace_back(
          parameter,
          in_.skip("=") ? in_.expression() : in_.make(name.line, Value(Undefined{parameter.name})));
    }
    result.body = enclosed_body(name);
    return result;
  }

  // The body's output, through the filters that the opening tag names.
  const Expression* capture(const Lexeme& name, bool filtered) {
    Block& block = program_.captured_blocks.emplace_back();
    const Expression* value = in_.make(name.line, Capture{&block});
    for (; filtered; filtered = in_.skip("|")) {
      value = in_.filter(value);
    }
    block = enclosed_body(name);
    return value;
  }

  Program& program_;
  ExpressionParser in_;
  int loops_ = 0;
};

}  // namespace

std::unique_ptr<const Program> parse(std::string_view source) {
  auto program = std::make_unique<Program>();
  program->lexemes = lex(source);
  program->body = StatementParser(*program).statements({});
  return program;
}

}  // namespace headgate::text::jinja
