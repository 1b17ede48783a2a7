#include <fmt/core.h>

#include "gateway/api/fields.h"
#include "gateway/api/openai.h"

namespace headgate::api::openai {
namespace {

constexpr std::int32_t default_completion_tokens = 16;

// Of OpenAI's API and of other servers.
constexpr Unsupported unsupported_in_chat[] = {
    {"add_generation_prompt", "true"},
    {"allowed_token_ids"},
    {"audio"},
    {"bad_words", "[]"},
    {"best_of", "1"},
    {"chat_template"},
    {"continue_final_message", "false"},
    {"echo", "false"},
    {"function_call", R"("none")"},
    {"functions", "[]"},
    {"grammar", R"("")"},
    {"guided_choice"},
    {"guided_grammar"},
    {"guided_json"},
    {"guided_regex"},
    {"include_stop_str_in_output", "false"},
    {"json_schema"},
    {"min_tokens", "0"},
    {"modalities", R"(["text"])"},
    {"moderation"},
    {"prompt_logprobs"},
    {"skip_special_tokens", "true"},
    {"stop_token_ids", "[]"},
    {"structured_outputs"},
    {"suffix", R"("")"},
    {"truncate_prompt_tokens"},
    {"use_beam_search", "false"},
    {"verbosity", R"("medium")"},
    {"web_search_options"},
};

// What the two APIs have in common.
Request read_options(Api api, std::string text) {
  Request request = begin_request(api, std::move(text), unsupported_in_chat);
  const Field body(*request.source);
  request.stop = read_stops(body["stop"]);
  request.max_tokens = read_token_limit(body["max_tokens"]);
  if (const Field limit = body["max_completion_tokens"]) {
    request.max_tokens = read_token_limit(limit);
  }
  if (const Field samples = body["n"]) {
    request.samples = static_cast<std::int32_t>(samples.integer(1, max_choices));
  }
  request.stream_usage = body["stream_options"]["include_usage"].is_true();
  return request;
}

std::int32_t read_top_logprobs(const Field& field) {
  return static_cast<std::int32_t>(field.integer(0, protocol::max_top_logprobs));
}

// The `function` of a tool, of a call to one or of a choice of one.
Field function_of(const Field& tool) {
  if (const Field type = tool["type"]; type && type.text() != "function") {
    refuse_unsupported(type, R"("function")");
  }
  return tool["function"];
}

void read_assistant(const Field& field, Message& message) {
  for (const char* name : {"audio", "function_call"}) {
    if (field[name]) {
      refuse_unsupported(field[name], "null");
    }
  }
  if (const Field content = field["content"].otherwise(field["refusal"])) {
    read_content(content, message, read_openai_part);
  }
  message.reasoning = reasoning_in(field).optional_text();
  for (const Field call : field["tool_calls"].items()) {
    const Field function = function_of(call);
    message.calls.push_back({std::string(call["id"].text_or("")),
                             std::string(function["name"].text()),
                             std::string(arguments_in(function))});
  }
}

Message read_message(const Field& field) {
  Message message{.role = read_role(field["role"]), .name = field["name"].optional_text()};
  if (message.role == Role::assistant) {
    read_assistant(field, message);
  } else {
    read_content(field["content"], message, read_openai_part);
  }
  if (message.role == Role::tool) {
    message.tool_call_id = field["tool_call_id"].optional_text();
  }
  return message;
}

void read_tools(const Field& body, Conversation& conversation) {
  for (const Field tool : body["tools"].items()) {
    const Field function = function_of(tool);
    // The tool is kept as it is, so reading these only checks them.
    read_name(function["name"]);
    function["strict"].is_true();
    if (const Field parameters = function["parameters"]) {
      parameters.object();
    }
    conversation.tools.push_back(tool.value());
  }
  const Field choice = body["tool_choice"];
  conversation.tool_choice = read_openai_tool_choice(
      choice, choice.is_object() ? choice["allowed_tools"] : Field(),
      [](const Field& named) { return std::string(function_of(named)["name"].text()); });
  check_tool_choice(conversation, choice);
  if (const Field parallel = body["parallel_tool_calls"]) {
    conversation.parallel_tool_calls = parallel.flag();
  }
}

Conversation read_conversation(const Field& body) {
  const Field messages = body["messages"].required();
  if (messages.items().empty()) {
    messages.refuse("must hold at least one message");
  }
  Conversation conversation;
  for (const Field message : messages.items()) {
    conversation.messages.push_back(read_message(message));
  }
  read_tools(body, conversation);
  conversation.reasoning = read_reasoning(body);
  const Field format = body["response_format"];
  conversation.format = read_format(format, format["json_schema"]);
  if (const Field variables = body["chat_template_kwargs"]) {
    conversation.template_variables = std::move(variables.object().value().get_object());
  }
  return conversation;
}

RawPrompt read_prompt(const Field& field) {
  if (field.required().is_text()) {
    return std::string(field.text());
  }
  if (!field.is_array()) {
    field.refuse("must be a string or an array of token ids", "invalid_type");
  }
  std::vector<Token> tokens;
  for (const Field token : field.items()) {
    tokens.push_back(static_cast<Token>(token.integer(0, max_count)));
  }
  return tokens;
}

std::vector<RawPrompt> read_prompts(const Field& field, std::int32_t samples) {
  if (!field.is_array() || field.items().empty() || (*field.items()).is_number()) {
    return {read_prompt(field)};
  }
  if (field.items().size() * samples > max_choices) {
    field.refuse(fmt::format("and 'n' together ask for more than {} choices", max_choices));
  }
  std::vector<RawPrompt> prompts;
  for (const Field prompt : field.items()) {
    prompts.push_back(read_prompt(prompt));
  }
  return prompts;
}

}  // namespace

Request parse_chat(std::string body, const http::Headers& /*headers*/) {
  Request request = read_options(Api::chat, std::move(body));
  const Field fields(*request.source);
  request.input = read_conversation(fields);
  const Field top = fields["top_logprobs"];
  const std::int32_t alternatives = top ? read_top_logprobs(top) : 0;
  if (fields["logprobs"].is_true()) {
    request.top_logprobs = alternatives;
  } else if (alternatives > 0) {
    top.refuse("needs 'logprobs' to be true");
  }
  return request;
}

Request parse_completion(std::string body, const http::Headers& /*headers*/) {
  Request request = read_options(Api::completions, std::move(body));
  const Field fields(*request.source);
  request.input = read_prompts(fields["prompt"], request.samples);
  request.max_tokens = request.max_tokens.value_or(default_completion_tokens);
  if (const Field top = fields["logprobs"]) {
    request.top_logprobs = read_top_logprobs(top);
  }
  if (const Field format = fields["response_format"]; format && !format["type"].is("text")) {
    refuse_unsupported(format, R"({"type":"text"})");
  }
  return request;
}

}  // namespace headgate::api::openai
