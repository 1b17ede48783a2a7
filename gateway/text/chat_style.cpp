#include "gateway/text/chat_style.h"

#include <boost/json/parse.hpp>

#include <algorithm>
#include <set>

#include "gateway/text/blanks.h"
#include "gateway/text/chat_template.h"

namespace headgate::text {
namespace {

namespace json = boost::json;

// The chats are made of these. Each text is a word that no template writes by itself.
constexpr std::string_view rule = R"({"role":"system","content":"zqrule"})";
constexpr std::string_view question = R"({"role":"user","content":"zqfirst"})";
constexpr std::string_view follow_up = R"({"role":"user","content":"zqsecond"})";
constexpr std::string_view answer = R"({"role":"assistant","content":"zqanswer"})";
constexpr std::string_view reasoned =
    R"({"role":"assistant","reasoning_content":"zqthought","content":"zqanswer"})";
constexpr std::string_view reasoned_inline =
    R"({"role":"assistant","content":"<think>zqthought</think>zqanswer"})";
constexpr std::string_view result =
    R"({"role":"tool","tool_call_id":"zqcall001","name":"zqtool","content":"zqresult"})";
constexpr std::string_view tool =
    R"([{"type":"function","function":{"name":"zqtool","description":"zqpurpose","parameters":
      {"type":"object","properties":{"zqkey":{"type":"string","description":"zqmeaning"}},
       "required":["zqkey"]}}}])";

std::string calling(std::string_view content, std::initializer_list<std::string_view> values) {
  std::string calls;
  for (const std::string_view value : values) {
    calls += fmt::format(R"({}{{"id":"zqcall001","type":"function","function":)"
                         R"({{"name":"zqtool","arguments":{{"zqkey":"{}"}}}}}})",
                         calls.empty() ? "" : ",", value);
  }
  return fmt::format(R"({{"role":"assistant","content":"{}","tool_calls":[{}]}})", content, calls);
}

struct Trial {
  std::vector<std::string_view> messages;
  bool tools = false;
  bool generation_prompt = true;
  json::object variables;
};

// Empty if the template refuses or fails.
struct Outcome {
  std::string text;
  std::string last_turn;

  bool has(std::string_view word) const { return text.find(word) != std::string::npos; }
};

Outcome run(const ChatTemplate& chat_template, const Trial& trial) try {
  json::array messages;
  for (const std::string_view message : trial.messages) {
    messages.push_back(json::parse(message));
  }
  const json::value tools = trial.tools ? json::parse(tool) : json::value();
  jinja::Heap heap({.steps = 1'000'000});
  const auto [text, turns] = chat_template.render(
      {messages, tools.if_array(), &trial.variables, trial.generation_prompt}, heap);
  Outcome outcome{std::string(text.view())};
  if (!turns.empty() && turns.back().message == messages.size() - 1) {
    outcome.last_turn = text.slice(turns.back().begin, turns.back().end).view();
  }
  return outcome;
} catch (const TemplateRefusal&) {
  return {};
} catch (const TemplateError&) {
  return {};
}

std::string without_blanks(std::string text) {
  std::erase_if(text, is_blank);
  return text;
}

// The tag, such as <think> or [THINK], that the text ends with but for blanks; or nothing.
std::string_view last_tag(std::string_view text) {
  text = trim(text);
  const std::size_t begin = text.ends_with('>')   ? text.rfind('<')
                            : text.ends_with(']') ? text.rfind('[')
                                                  : std::string::npos;
  return begin != std::string::npos ? text.substr(begin) : std::string_view();
}

// The text ends with `begin`, `inside` and `end`, and then its gap.
std::optional<ThinkingStyle> markers_around(std::string_view text, std::string_view inside) {
  const std::string_view end = last_tag(text);
  if (end.empty()) {
    return std::nullopt;
  }
  const std::size_t end_at = end.data() - text.data();
  const std::string_view before = trim(text.substr(0, end_at));
  if (!before.ends_with(inside)) {
    return std::nullopt;
  }
  const std::string_view begin = last_tag(before.substr(0, before.size() - inside.size()));
  // With nothing inside, only their names tell a pair from the tokens that open a turn.
  if (begin.empty() || (inside.empty() && end.substr(2) != begin.substr(1))) {
    return std::nullopt;
  }
  return ThinkingStyle{std::string(begin), std::string(end),
                       std::string(text.substr(end_at + end.size()))};
}

json::object switched(const ChatStyle& style, bool on) {
  json::object variables;
  if (!style.thinking_switch.empty()) {
    variables[style.thinking_switch] = on;
  }
  return variables;
}

void find_controls(const ChatTemplate& chat_template, ChatStyle& style) {
  const auto prompt = [&](json::object variables) {
    return run(chat_template, {.messages = {question}, .variables = std::move(variables)}).text;
  };
  for (const char* name : {"thinking", "enable_thinking"}) {
    if (prompt({{name, true}}) != prompt({{name, false}})) {
      style.thinking_switch = name;
    }
  }
  std::set<std::string> prompts;
  for (const char* effort : {"minimal", "low", "medium", "high", "xhigh", "max"}) {
    json::object variables = switched(style, true);
    variables["reasoning_effort"] = effort;
    const std::string text = prompt(std::move(variables));
    if (!text.empty()) {
      style.efforts.emplace_back(effort);
    }
    prompts.insert(text);
  }
  if (prompts.size() == 1) {
    style.efforts.clear();
  }
}

// A template shows its markers when it replays reasoning, or when it closes thinking in advance, or
// by dropping what an earlier answer has between the usual ones.
std::optional<ThinkingStyle> find_thinking(const ChatTemplate& chat_template,
                                           const ChatStyle& style) {
  const std::string replay = run(chat_template, {.messages = {question, reasoned},
                                                 .generation_prompt = false,
                                                 .variables = switched(style, true)})
                                 .text;
  const std::string off =
      run(chat_template, {.messages = {question}, .variables = switched(style, false)}).text;
  std::optional<ThinkingStyle> thinking =
      markers_around(std::string_view(replay).substr(0, replay.find("zqanswer")), "zqthought");
  if (thinking) {
    thinking->replayed = true;
  } else {
    thinking = markers_around(off, "");
  }
  if (!thinking) {
    const Outcome later = run(chat_template, {.messages = {question, reasoned_inline, follow_up}});
    if (last_tag(off) != "<think>" && (!later.has("zqanswer") || later.has("zqthought"))) {
      return std::nullopt;
    }
    thinking = ThinkingStyle{"<think>", "</think>"};
  }
  thinking->forced = last_tag(off) == thinking->begin;
  return thinking;
}

// `prompt` is that for one question with tools, without its blanks.
std::optional<CallDialect> find_dialect(const ChatTemplate& chat_template,
                                        const std::string& prompt, bool writes_calls) {
  const std::string call = calling("", {"zqvalue"});
  const Outcome used{without_blanks(
      run(chat_template, {.messages = {question, call, result}, .tools = true}).text)};
  if (used.has("<tool_call><function=zqtool><parameter=zqkey>zqvalue</parameter>")) {
    return CallDialect::qwen_xml;
  }
  // Some templates only ask for this dialect, and expect earlier calls in the content.
  const bool asks_for_hermes = prompt.find(R"(<tool_call>{"name":)") != std::string::npos;
  if (used.has(R"(<tool_call>{"name":"zqtool","arguments":{"zqkey":)") ||
      (!writes_calls && asks_for_hermes)) {
    return CallDialect::hermes_json;
  }
  if (used.has(prompt + R"({"name":"zqtool","parameters":{"zqkey":)")) {
    return CallDialect::llama_json;
  }
  return std::nullopt;
}

void find_calls(const ChatTemplate& chat_template, ChatStyle& style) {
  const Outcome offer = run(chat_template, {.messages = {question}, .tools = true});
  style.tools = offer.has("zqtool");
  if (!style.tools) {
    style.dialect = CallDialect::hermes_json;
    return;
  }
  const auto loop = [&](const std::string& call) {
    return run(chat_template, {.messages = {question, call, result}, .tools = true});
  };
  const Outcome one = loop(calling("zqanswer", {"zqvalue"}));
  const Outcome bare = loop(calling("", {"zqvalue"}));
  const Outcome two = loop(calling("", {"zqvalue", "zqother"}));
  style.calls = bare.has("zqvalue");
  style.results = bare.has("zqresult");
  style.parallel_calls = two.has("zqvalue") && two.has("zqother");
  style.content_with_calls = one.has("zqanswer");
  style.newlines_before_call = one.has("zqanswer\n\n") ? 2 : 1;
  style.dialect = find_dialect(chat_template, without_blanks(offer.text), style.calls);
}

void find_turns(const ChatTemplate& chat_template, ChatStyle& style) {
  const Outcome first = run(chat_template, {.messages = {rule, question}});
  const std::string late =
      run(chat_template, {.messages = {question, answer, rule, follow_up}}).text;
  style.needs_question = !run(chat_template, {.messages = {rule, answer}}).has("zqanswer");
  style.first_system = first.has("zqrule");
  style.late_system =
      late.find("zqanswer") < late.find("zqrule") && late.find("zqrule") < late.find("zqsecond");

  const auto last_turn = [&](bool generation_prompt) {
    return run(chat_template,
               {.messages = {question, answer, follow_up}, .generation_prompt = generation_prompt})
        .last_turn;
  };
  constexpr std::string_view word = "zqsecond";
  const std::string turn = last_turn(true);
  const std::size_t at = turn.find(word);
  if (at == std::string::npos || turn != last_turn(false)) {
    return;
  }
  style.user_turn = style.system_turn = Frame{turn.substr(0, at), turn.substr(at + word.size())};
  std::string before = style.user_turn->before;
  if (const std::size_t role = before.find("user");
      role != std::string::npos && first.has(before.replace(role, 4, "system"))) {
    style.system_turn->before = before;
  }
}

}  // namespace

ChatStyle find_style(const ChatTemplate& chat_template) {
  ChatStyle style;
  find_controls(chat_template, style);
  style.thinking = find_thinking(chat_template, style);
  find_calls(chat_template, style);
  find_turns(chat_template, style);
  return style;
}

}  // namespace headgate::text
