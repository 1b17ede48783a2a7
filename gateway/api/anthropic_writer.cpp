// A Request for a server that speaks Messages, but for its messages.
#include <algorithm>

#include "gateway/api/anthropic.h"
#include "gateway/api/anthropic_models.h"
#include "gateway/api/extras.h"
#include "gateway/api/upstream_parts.h"

namespace headgate::api::anthropic {
namespace {

using Mode = ToolChoice::Mode;

// The `thinking.type` that the request asks for, if any.
std::string_view asked_thinking(const Request& request) {
  if (const Field source = source_in(request, Api::messages)) {
    return source["thinking"]["type"].text_or("");
  }
  const Conversation& conversation = *request.conversation();
  const auto& [enabled, effort, budget] = conversation.reasoning;
  if (enabled == false) {
    return "disabled";
  }
  // Anthropic does not think before a forced call.
  if ((!enabled && !budget) || conversation.tool_choice.mode == Mode::required) {
    return "";
  }
  return budget ? "enabled" : "adaptive";
}

// The nearest that the model accepts.
std::string_view thinking_type(const Request& request, const Abilities& model) {
  const std::string_view asked = asked_thinking(request);
  if (asked == "enabled" && !model.budget) {
    return "adaptive";
  }
  if (asked == "adaptive" && !model.adaptive) {
    // With a budget it refuses a forced call, and a given start.
    const Conversation& conversation = *request.conversation();
    const bool bound = conversation.tool_choice.mode == Mode::required || conversation.continues;
    return bound ? "" : "enabled";
  }
  return asked == "disabled" && !model.thinking_off ? "" : asked;
}

std::int32_t thinking_budget(const Reasoning& reasoning) {
  // In the order of Effort.
  constexpr std::array budgets{1024, 1024, 2048, 8192, 16384, 32768, 65536};
  return reasoning.budget.value_or(
      budgets.at(static_cast<std::size_t>(reasoning.effort.value_or(Effort::high))));
}

void write_thinking(JsonWriter& json, const Request& request, std::string_view type) {
  json.object("thinking").set("type", type);
  copy_members(json, source_in(request, Api::messages)["thinking"], {"type", "budget_tokens"});
  json.end();
}

// Empty for none.
std::string_view effort_for(const Request& request, const Abilities& model) {
  if (!model.effort) {
    return "";
  }
  const std::optional<Effort> effort = request.conversation()->reasoning.effort;
  const std::string_view asked =
      effort ? effort_name(std::max(*effort, Effort::low))
             : source_in(request, Api::messages)["output_config"]["effort"].text_or("");
  const bool off = asked_thinking(request) == "disabled";
  if (off && !model.thinking_off) {
    return "low";
  }
  // The two highest need thinking.
  const bool refused = (asked == "xhigh" && (off || !model.xhigh_effort)) ||
                       (asked == "max" && (off || !model.max_effort));
  return refused ? "high" : asked;
}

void write_output_config(JsonWriter& json, const Request& request, const Abilities& model) {
  const Field source = source_in(request, Api::messages);
  const Field config = source["output_config"];
  const std::optional<JsonFormat>& format = request.conversation()->format;
  const std::string_view effort = effort_for(request, model);
  const bool more =
      source ? config.members().size() > (config["effort"] ? 1U : 0U) : format.has_value();
  if (effort.empty() && !more) {
    return;
  }
  copy_members(json.object("output_config"), config, {"effort"});
  if (!effort.empty()) {
    json.set("effort", effort);
  }
  if (!source && format) {
    json.object("format").set("type", "json_schema").set("schema", format->schema).end();
  }
  json.end();
}

void write_sampling(JsonWriter& json, const Sampling& sampling, const Abilities& model,
                    bool thinks) {
  if (!model.sampling || (thinks && !model.free_sampling)) {
    return;
  }
  if (sampling.temperature) {
    json.set("temperature",
             model.free_sampling ? *sampling.temperature : std::min(*sampling.temperature, 1.0));
  }
  if (model.free_sampling || !sampling.temperature) {
    json.set("top_p", sampling.top_p);
  }
  if (sampling.top_k.value_or(0) > 0) {
    json.set("top_k", sampling.top_k);
  }
}

// Compaction is a further request that the reply's token counts leave out.
void forward_context_management(JsonWriter& json, const Request& request, bool paid) {
  const Field management = source_in(request, Api::messages)["context_management"];
  if (!management) {
    return;
  }
  copy_members(json.object("context_management"), management, {"edits"});
  json.array("edits");
  for (const Field edit : management["edits"].items()) {
    if (!paid || edit["type"].text().starts_with("clear_")) {
      json.add(Raw{edit.raw()});
    }
  }
  json.end().end();
}

void forward(JsonWriter& json, const Field& source, const Upstream& upstream) {
  if (const Field tools = source["tools"]) {
    json.array("tools");
    for (const Field tool : tools.items()) {
      if (!upstream.paid || !is_built_in(tool)) {  // Anthropic bills each use of its own
        json.add(Raw{tool.raw()});
      }
    }
    json.end();
  }
  for (const Field member : source.members()) {
    const std::string_view key = member.key();
    const bool rewritten =
        may_be_among(key, {"stream", "messages", "tools", "thinking", "output_config",
                           "context_management", "temperature", "top_p", "top_k"});
    if (!rewritten) {
      forward_member(json, member, upstream);
    }
  }
}

void write_tool(JsonWriter& json, const boost::json::value& tool) {
  const boost::json::object& function = tool.at("function").as_object();
  json.object();
  for (const std::string_view name : {"name", "description", "strict"}) {
    if (const auto* member = function.if_contains(name); member != nullptr && !member->is_null()) {
      json.set(name, *member);
    }
  }
  const boost::json::value* parameters = function.if_contains("parameters");
  json.object("input_schema");
  const bool given = parameters != nullptr && parameters->is_object();
  if (!given || !parameters->get_object().contains("type")) {
    json.set("type", "object");
  }
  if (given) {
    for (const auto& member : parameters->get_object()) {
      json.set(member.key(), member.value());
    }
  }
  json.end().end();
}

void write_tools(JsonWriter& json, const Conversation& conversation) {
  const auto& [mode, only] = conversation.tool_choice;
  json.array("tools");
  for_each_allowed_tool(conversation,
                        [&json](const boost::json::value& tool) { write_tool(json, tool); });
  json.end().object("tool_choice");
  if (mode == Mode::required && only.size() == 1) {
    json.set("type", "tool").set("name", only.front());
  } else {
    constexpr std::array types{"auto", "none", "any"};
    json.set("type", types.at(static_cast<std::size_t>(mode)));
  }
  if (mode != Mode::none && conversation.parallel_tool_calls == false) {
    json.set("disable_parallel_tool_use", true);
  }
  json.end();
}

void translate(JsonWriter& json, const Request& request) {
  if (const Conversation& conversation = *request.conversation(); !conversation.tools.empty()) {
    write_tools(json, conversation);
  }
  if (!request.stop.empty()) {
    json.set("stop_sequences", request.stop);
  }
}

}  // namespace

Lack lack(const Request& request, const Upstream& upstream) {
  const Conversation* conversation = request.conversation();
  if (conversation == nullptr) {
    return "a prompt without messages";
  }
  if (request.samples > 1 || request.top_logprobs || !request.sampling.logit_bias.empty() ||
      request.ignore_eos) {
    return "'n', 'logprobs', 'logit_bias' or 'ignore_eos'";
  }
  if (conversation->format && !conversation->format->schema) {
    return "an output format without a schema";
  }
  const Abilities model = abilities_of(upstream.model);
  if (conversation->tool_choice.mode == Mode::required && !model.forced_call) {
    return "a forced tool call";
  }
  if (conversation->continues && !model.continues) {
    return "the start of an answer to continue";
  }
  return std::nullopt;
}

// The other betas that cost more need a field or a tool, which stays behind.
std::string allowed_betas(std::string_view betas, bool paid) {
  std::string allowed;
  while (!betas.empty()) {
    const std::string_view beta = betas.substr(0, betas.find(','));
    betas.remove_prefix(std::min(beta.size() + 1, betas.size()));
    if (!paid || beta.find("context-1m") == std::string_view::npos) {
      allowed.append(allowed.empty() ? "" : ",").append(beta);
    }
  }
  return allowed;
}

// Anthropic refuses an edit that clears thinking unless thinking is on.
std::optional<std::int32_t> write_budgeted_thinking(JsonWriter& json, const Request& request,
                                                    const Upstream& upstream) {
  if (thinking_type(request, abilities_of(upstream.model)) != "enabled") {
    return std::nullopt;
  }
  forward_context_management(json, request, upstream.paid);
  write_thinking(json, request, "enabled");
  return thinking_budget(request.conversation()->reasoning);
}

void write_request(JsonWriter& json, const Request& request, const Upstream& upstream) {
  json.set("model", upstream.model).set("stream", true);
  write_messages(json, request);
  if (const Field source = source_in(request, Api::messages)) {
    forward(json, source, upstream);
  } else {
    translate(json, request);
  }
  const Abilities model = abilities_of(upstream.model);
  const std::string_view thinking = thinking_type(request, model);
  write_sampling(json, request.sampling, model, !thinking.empty() && thinking != "disabled");
  write_output_config(json, request, model);
  if (thinking == "enabled") {
    return;
  }
  if (!thinking.empty() || asked_thinking(request) != "adaptive") {
    forward_context_management(json, request, upstream.paid);
  }
  if (!thinking.empty()) {
    write_thinking(json, request, thinking);
  }
}

}  // namespace headgate::api::anthropic
