#include "gateway/api/fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <unordered_set>

namespace headgate::api {
namespace {

namespace json = boost::json;

constexpr std::int64_t int64_max = std::numeric_limits<std::int64_t>::max();

void refuse_unsupported_fields(const Field& body, std::span<const Unsupported> unsupported) {
  for (const Field field : body.members()) {
    const auto rule = std::ranges::find(unsupported, field.key(), &Unsupported::field);
    if (!field || rule == unsupported.end() || field.raw() == rule->harmless ||
        field.value() == parse_json(std::string(rule->harmless))) {
      continue;
    }
    if (rule->advice.empty()) {
      refuse_unsupported(field, rule->harmless);
    }
    field.refuse(fmt::format("is not supported: {}", rule->advice), "unsupported_parameter");
  }
}

std::optional<double> optional_number(const Field& field, double least, double most) {
  return field ? std::optional(field.number(least, most)) : std::nullopt;
}

std::vector<protocol::TokenBias> read_logit_bias(const Field& field) {
  if (field.members().size() > max_biases) {
    field.refuse(fmt::format("must have at most {} entries", max_biases));
  }
  std::vector<protocol::TokenBias> biases;
  for (const Field entry : field.members()) {
    const std::string_view key = entry.key();
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size() || token < 0) {
      field.refuse("must have token ids as its keys");
    }
    biases.push_back({token, static_cast<float>(entry.number(-100, 100))});
  }
  return biases;
}

Sampling read_sampling(const Field& body) {
  Sampling sampling{
      .temperature = optional_number(body["temperature"], 0, 2),
      .top_p = optional_number(body["top_p"], 0, 1),
      .min_p = optional_number(body["min_p"], 0, 1),
      .presence_penalty = optional_number(body["presence_penalty"], -2, 2),
      .frequency_penalty = optional_number(body["frequency_penalty"], -2, 2),
      .repetition_penalty = optional_number(body["repetition_penalty"], 0.1, 10),
      .logit_bias = read_logit_bias(body["logit_bias"]),
  };
  if (const Field top_k = body["top_k"]) {  // -1 is how other servers say "all"
    sampling.top_k = std::max(static_cast<std::int32_t>(top_k.integer(-1, max_count)), 0);
  }
  if (const Field seed = body["seed"]) {
    sampling.seed = seed.integer(-int64_max - 1, int64_max);
  }
  return sampling;
}

Effort read_effort(const Field& field) {
  const auto* found = std::ranges::find(effort_names, field.is("ultra") ? "max" : field.text());
  if (found == effort_names.end()) {
    field.refuse("must be none, minimal, low, medium, high, xhigh or max");
  }
  return static_cast<Effort>(found - effort_names.begin());
}

Field first_of(std::initializer_list<Field> fields) {
  const auto* found = std::ranges::find_if(fields, [](const Field& field) { return !!field; });
  return found != fields.end() ? *found : Field();
}

void add_image(Message& message, const Field& url, const Field& detail) {
  message.images.push_back(
      {message.content.size(), std::string(url.text()), detail.optional_text()});
}

}  // namespace

Field body_of(const Request& request) {
  return request.source ? Field(*request.source) : Field();
}

Request begin_request(Api api, std::string body, std::span<const Unsupported> unsupported) {
  Request request{.api = api, .source = std::make_shared<Document>(std::move(body))};
  const Field fields = Field(*request.source).object();
  refuse_unsupported_fields(fields, unsupported);
  request.model = fields["model"].text_or("");
  request.sampling = read_sampling(fields);
  request.ignore_eos = fields["ignore_eos"].is_true();
  request.stream = fields["stream"].is_true();
  return request;
}

void refuse_unsupported(const Field& field, std::string_view allowed) {
  field.refuse(fmt::format("is not supported, except as {}", allowed), "unsupported_parameter");
}

void refuse_content(const Field& part) {
  part.refuse(fmt::format("is a kind of '{}' that is not supported: send text, or an image as data "
                          "or a URL",
                          part["type"].text()),
              "unsupported_content");
}

// Clients ask for far more than any context holds, and mean "no limit".
std::optional<std::int32_t> read_token_limit(const Field& field) {
  if (!field) {
    return std::nullopt;
  }
  return static_cast<std::int32_t>(std::min(field.integer(1, int64_max), max_count));
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  const auto add = [&stops](const Field& stop) {
    if (stop.text().size() > max_stop_bytes) {
      stop.refuse(fmt::format("must be at most {} bytes long", max_stop_bytes));
    }
    if (!stop.text().empty()) {
      stops.emplace_back(stop.text());
    }
  };
  if (field && !field.is_array()) {
    add(field);
  } else if (field.items().size() > max_stops) {
    field.refuse(fmt::format("must have at most {} strings", max_stops));
  } else {
    for (const Field stop : field.items()) {
      add(stop);
    }
  }
  return stops;
}

Reasoning read_reasoning(const Field& body) {
  const Field options = body["reasoning"];  // of Responses and OpenRouter
  const Field thinking = body["thinking"];  // of Anthropic and DeepSeek
  const Field think = body["think"];        // of Ollama: a switch or an effort
  const Field variables = body["chat_template_kwargs"];
  Reasoning reasoning;
  if (const Field effort =
          first_of({body["reasoning_effort"], options["effort"], body["output_config"]["effort"],
                    think.is_flag() ? Field() : think})) {
    reasoning.effort = read_effort(effort);
    reasoning.enabled = reasoning.effort != Effort::none;
  }
  const Field budget = first_of({thinking["budget_tokens"], options["max_tokens"],
                                 body["thinking_budget"], body["thinking_token_budget"],
                                 body["thinking_budget_tokens"], body["reasoning_budget_tokens"]});
  if (budget && budget.integer(-1, max_count) >= 0) {  // -1 is "no budget"
    reasoning.budget = static_cast<std::int32_t>(budget.count_or(0));
  }
  if (const Field type = thinking["type"]) {
    reasoning.enabled = type.text() != "disabled";
  }
  if (const Field enabled = first_of({variables["enable_thinking"], body["enable_thinking"],
                                      options["enabled"], think.is_flag() ? think : Field()})) {
    reasoning.enabled = enabled.flag();
  }
  if (reasoning.effort == Effort::none) {
    reasoning.effort.reset();
  }
  return reasoning.enabled == false ? Reasoning{.enabled = false} : reasoning;
}

std::optional<JsonFormat> read_format(const Field& format, const Field& details) {
  if (!format || format["type"].is("text")) {
    return std::nullopt;
  }
  const Field type = format["type"];
  if (type.text() != "json_object" && type.text() != "json_schema") {
    refuse_unsupported(type, R"("text", "json_object" or "json_schema")");
  }
  if (type.is("json_schema")) {
    details.object();
  }
  // llama.cpp's clients put a schema beside json_object.
  const Field schema = details["schema"].otherwise(format["schema"]);
  JsonFormat result{.name = std::string(details["name"].text_or("")),
                    .param = schema.otherwise(format).path()};
  if (schema) {
    result.schema = schema.object().value();
  }
  return result;
}

void read_content(const Field& content, Message& message,
                  void (*read_part)(const Field& part, Message& message)) {
  if (content.required().is_text()) {
    message.content += content.text();
    return;
  }
  if (!content.is_array()) {
    content.refuse("must be a string or an array of parts", "invalid_type");
  }
  for (const Field part : content.items()) {
    read_part(part, message);
  }
}

void read_openai_part(const Field& part, Message& message) {
  const std::string_view type = part["type"].text();
  if (type == "text" || type == "input_text" || type == "output_text") {
    message.content += part["text"].text();
  } else if (type == "refusal") {
    message.content += part["refusal"].text();
  } else if (type != "image_url" && (type != "input_image" || part["file_id"])) {
    refuse_content(part);
  } else if (const Field image = part["image_url"]; image.is_object()) {
    add_image(message, image["url"], image["detail"]);
  } else {
    add_image(message, image, part["detail"]);
  }
}

Field reasoning_in(const Field& message) {
  const Field content = message["reasoning_content"];
  return content.text_or("").empty() ? message["reasoning"].otherwise(content) : content;
}

std::string_view arguments_in(const Field& function) {
  const Field arguments = function["arguments"];
  return arguments.is_object() ? arguments.raw() : arguments.text_or("");
}

Role read_role(const Field& field) {
  const auto* found =
      std::ranges::find(role_names, field.is("developer") ? "system" : field.text());
  if (found == role_names.end()) {
    field.refuse("must be system, developer, user, assistant or tool");
  }
  return static_cast<Role>(found - role_names.begin());
}

std::string_view read_name(const Field& field) {
  if (field.text().empty()) {
    field.refuse("must not be empty");
  }
  return field.text();
}

json::value function_tool(std::string_view name, const Field& tool, json::value parameters) {
  json::value entry;
  json::object& members = entry.emplace_object();
  members["type"] = "function";
  json::object& function = members["function"].emplace_object();
  function.reserve(4);
  function["name"] = name;
  if (const Field description = tool["description"]) {
    function["description"] = description.text();
  }
  if (parameters.is_null()) {
    parameters = json::object{{"type", "object"}, {"properties", json::object()}};
  }
  function["parameters"] = std::move(parameters);
  if (tool["strict"].is_true()) {
    function["strict"] = true;
  }
  return entry;
}

std::string_view tool_name(const json::value& tool) {
  return tool.at("function").at("name").as_string();
}

ToolChoice read_openai_tool_choice(const Field& choice, const Field& allowed,
                                   std::string (*name_of)(const Field& named)) {
  const auto read_mode = [](const Field& mode) {
    if (!mode || mode.is("auto")) {
      return ToolChoice::Mode::automatic;
    }
    if (!mode.is("none") && !mode.is("required")) {
      mode.refuse(R"(must be "auto", "none", "required" or a tool)");
    }
    return mode.is("none") ? ToolChoice::Mode::none : ToolChoice::Mode::required;
  };
  if (!choice.is_object()) {
    return {read_mode(choice)};
  }
  if (!choice["type"].is("allowed_tools")) {
    return {ToolChoice::Mode::required, {name_of(choice)}};
  }
  ToolChoice result{read_mode(allowed["mode"])};
  for (const Field named : allowed["tools"].required().items()) {
    result.only.push_back(name_of(named));
  }
  if (result.only.empty()) {
    allowed["tools"].refuse("must hold at least one tool");
  }
  return result;
}

void check_tool_choice(const Conversation& conversation, const Field& choice) {
  const auto& [mode, only] = conversation.tool_choice;
  if (mode == ToolChoice::Mode::required && conversation.tools.empty()) {
    choice.refuse("asks for a call, but no tool is declared that the model can call");
  }
  if (only.empty()) {
    return;
  }
  std::unordered_set<std::string_view> declared;
  for (const json::value& tool : conversation.tools) {
    declared.insert(tool_name(tool));
  }
  for (const std::string& name : only) {
    if (!declared.contains(name)) {
      choice.refuse(fmt::format("names the tool '{}', which is not declared", name));
    }
  }
}

}  // namespace headgate::api
