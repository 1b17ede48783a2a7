// A Request for a server that speaks Chat Completions, but for its messages.
#include <algorithm>
#include <cctype>

#include "gateway/api/extras.h"
#include "gateway/api/upstream_parts.h"

namespace headgate::api::openai {
namespace {

using Mode = ToolChoice::Mode;

constexpr std::size_t most_openai_stops = 4;

// Written from the Request, whatever the client's body says.
const Keys rewritten{"messages",
                     "prompt",
                     "stream",
                     "stream_options",
                     "stop",
                     "temperature",
                     "top_p",
                     "top_k",
                     "min_p",
                     "presence_penalty",
                     "frequency_penalty",
                     "repetition_penalty",
                     "seed",
                     "logit_bias",
                     "ignore_eos",
                     "logprobs",
                     "top_logprobs",
                     "tools",
                     "tool_choice",
                     "parallel_tool_calls",
                     "response_format",
                     "chat_template_kwargs"};

const Keys reasoning_controls{"reasoning_effort",
                              "reasoning",
                              "thinking",
                              "think",
                              "enable_thinking",
                              "thinking_budget",
                              "thinking_token_budget",
                              "thinking_budget_tokens",
                              "reasoning_budget_tokens"};

bool is_cloud_api(Flavour flavour) {
  return flavour == Flavour::openai || flavour == Flavour::deepseek;
}

// These hand the effort to the model's chat template.
bool renders_template(Flavour flavour) {
  return flavour == Flavour::vllm || flavour == Flavour::sglang || flavour == Flavour::llama_cpp ||
         flavour == Flavour::ninfer;
}

// Templates name their highest effort differently, and some fail on a name that they lack. Empty
// unless the model's name says which template it has.
std::string_view highest_effort(std::string model) {
  constexpr std::pair<std::string_view, std::string_view> families[] = {{"qwen3.8", "xhigh"},
                                                                        {"gpt-oss", "high"}};
  std::ranges::transform(model, model.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  for (const auto& [family, effort] : families) {
    if (model.find(family) != std::string::npos) {
      return effort;
    }
  }
  return "";
}

// DeepSeek thinks unless told not to, and then refuses a forced call.
Reasoning reasoning_for(const Conversation& conversation, Flavour flavour) {
  const bool forced = conversation.tool_choice.mode == Mode::required;
  return flavour == Flavour::deepseek && forced ? Reasoning{.enabled = false}
                                                : conversation.reasoning;
}

// Empty for none.
std::string_view effort_for(const Request& request, const Upstream& upstream) {
  const Flavour flavour = upstream.flavour;
  const Reasoning reasoning = reasoning_for(*request.conversation(), flavour);
  if (reasoning.enabled == false) {
    // Messages has thinking off unless asked, and a model that never thinks refuses any effort.
    const bool asked = request.api != Api::messages;
    const bool this_way = flavour == Flavour::openai || flavour == Flavour::other;
    return flavour == Flavour::ollama || (this_way && asked) ? "none" : "";
  }
  if (!reasoning.effort) {
    return "";
  }
  const Effort effort = *reasoning.effort;
  if (renders_template(flavour)) {
    return effort <= Effort::medium ? effort_name(std::max(effort, Effort::low))
                                    : highest_effort(upstream.model);
  }
  if (flavour == Flavour::ollama) {
    // It refuses an effort for a model that never thinks, and agents on other APIs always send one.
    return request.api == Api::chat ? effort_name(std::clamp(effort, Effort::low, Effort::high))
                                    : "";
  }
  if (flavour == Flavour::deepseek) {
    if (effort <= Effort::low) {
      return "low";
    }
    return effort == Effort::max ? "max" : "high";
  }
  return effort_name(effort);
}

void write_reasoning(JsonWriter& json, const Request& request, const Upstream& upstream) {
  const Flavour flavour = upstream.flavour;
  const Reasoning reasoning = reasoning_for(*request.conversation(), flavour);
  if (const std::string_view effort = effort_for(request, upstream); !effort.empty()) {
    json.set("reasoning_effort", effort);
  }
  if (flavour == Flavour::deepseek && reasoning.enabled) {
    json.object("thinking").set("type", *reasoning.enabled ? "enabled" : "disabled").end();
  } else if (flavour == Flavour::vllm) {
    json.set("thinking_token_budget", reasoning.budget);
  } else if (flavour == Flavour::llama_cpp) {
    json.set("thinking_budget_tokens", reasoning.budget);
  }
}

void write_template_variables(JsonWriter& json, const Conversation& conversation, Flavour flavour) {
  boost::json::object variables = conversation.template_variables;
  if (renders_template(flavour) && conversation.reasoning.enabled) {
    variables["enable_thinking"] = *conversation.reasoning.enabled;
  }
  if (!variables.empty() && !is_cloud_api(flavour)) {
    json.set("chat_template_kwargs", boost::json::value(std::move(variables)));
  }
}

void write_tools(JsonWriter& json, const Conversation& conversation, const Field& source,
                 Flavour flavour) {
  const auto& [mode, only] = conversation.tool_choice;
  // Ollama does not read tool_choice, and llama.cpp reads it only as a word.
  if (conversation.tools.empty() || (mode == Mode::none && flavour == Flavour::ollama)) {
    return;
  }
  const bool named = mode == Mode::required && only.size() == 1 && flavour != Flavour::llama_cpp;
  if (source && (only.empty() || named)) {
    json.set("tools", Raw{source["tools"].raw()});
  } else {
    json.array("tools");
    const auto write = [&json](const boost::json::value& tool) { json.add(tool); };
    if (named) {
      std::ranges::for_each(conversation.tools, write);
    } else {
      for_each_allowed_tool(conversation, write);
    }
    json.end();
  }
  if (named) {
    json.object("tool_choice").set("type", "function");
    json.object("function").set("name", only.front()).end().end();
  } else if (mode != Mode::automatic) {
    json.set("tool_choice", mode == Mode::none ? "none" : "required");
  }
  json.set("parallel_tool_calls", conversation.parallel_tool_calls);
}

void write_format(JsonWriter& json, const JsonFormat& format, const Request& request) {
  if (const Field source = source_in(request, Api::chat)) {
    json.set("response_format", Raw{source["response_format"].raw()});
    return;
  }
  json.object("response_format").set("type", format.schema ? "json_schema" : "json_object");
  if (format.schema) {
    json.object("json_schema").set("name", format.name.empty() ? "answer" : format.name);
    const Field asked = source_in(request, Api::responses)["text"]["format"];
    json.set("description", asked["description"].optional_text());
    json.set("schema", *format.schema).set("strict", asked["strict"].is_true()).end();
  }
  json.end();
}

void write_conversation(JsonWriter& json, const Request& request, Flavour flavour) {
  const Conversation& conversation = *request.conversation();
  write_messages(json, request, flavour);
  if (conversation.continues && (flavour == Flavour::vllm || flavour == Flavour::sglang)) {
    json.set("continue_final_message", true).set("add_generation_prompt", false);
  }
  write_tools(json, conversation, forwarded_body(request, flavour), flavour);
  if (conversation.format) {
    write_format(json, *conversation.format, request);
  }
  write_template_variables(json, conversation, flavour);
  if (request.top_logprobs) {
    json.set("logprobs", true).set("top_logprobs", *request.top_logprobs);
  }
}

void write_prompt(JsonWriter& json, const RawPrompt& prompt) {
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    json.set("prompt", *text);
    return;
  }
  json.array("prompt");
  for (const Token token : std::get<std::vector<Token>>(prompt)) {
    json.add(token);
  }
  json.end();
}

void write_sampling(JsonWriter& json, const Request& request, Flavour flavour) {
  const Sampling& sampling = request.sampling;
  json.set("temperature", sampling.temperature).set("top_p", sampling.top_p);
  json.set("presence_penalty", sampling.presence_penalty);
  json.set("frequency_penalty", sampling.frequency_penalty).set("seed", sampling.seed);
  if (flavour != Flavour::openai) {  // which refuses what it does not know
    const bool minus_one_is_all = flavour == Flavour::vllm || flavour == Flavour::sglang;
    json.set("top_k", sampling.top_k == 0 && minus_one_is_all ? -1 : sampling.top_k);
    json.set("min_p", sampling.min_p);
    json.set(flavour == Flavour::llama_cpp ? "repeat_penalty" : "repetition_penalty",
             sampling.repetition_penalty);
  }
  if (!sampling.logit_bias.empty()) {
    json.set("logit_bias", Raw{Field(*request.source)["logit_bias"].raw()});
  }
  if (request.ignore_eos) {
    json.set("ignore_eos", true);
  }
  if (!request.stop.empty()) {
    json.set("stop", request.stop);
  }
  if (request.samples > 1) {
    json.set("n", request.samples);
  }
}

Lack conversation_lack(const Conversation& conversation, Flavour flavour) {
  const bool forced = conversation.tool_choice.mode == Mode::required;
  if (forced && (flavour == Flavour::ollama || flavour == Flavour::ninfer)) {
    return "a forced tool call";
  }
  if (conversation.format && flavour == Flavour::ninfer) {
    return "an output format";
  }
  if (conversation.format && conversation.format->schema && flavour == Flavour::deepseek) {
    return "a schema for the output";
  }
  const bool continues = flavour == Flavour::vllm || flavour == Flavour::sglang ||
                         flavour == Flavour::llama_cpp || flavour == Flavour::ollama;
  return conversation.continues && !continues ? Lack("the start of an answer to continue") : Lack();
}

}  // namespace

Lack lack(const Request& request, const Upstream& upstream) {
  const Flavour flavour = upstream.flavour;
  const bool minimal = flavour == Flavour::ollama || flavour == Flavour::ninfer;
  // Token ids mean nothing to a cloud's tokenizer.
  const bool takes_tokens = !upstream.paid && !minimal;
  if (!takes_tokens && (!request.sampling.logit_bias.empty() || request.ignore_eos)) {
    return "'logit_bias' or 'ignore_eos'";
  }
  if ((minimal || flavour == Flavour::deepseek) && request.samples > 1) {
    return "a request for several choices";
  }
  if (flavour == Flavour::openai && request.stop.size() > most_openai_stops) {
    return "more than 4 stop strings";
  }
  if (const Conversation* conversation = request.conversation()) {
    return conversation_lack(*conversation, flavour);
  }
  const auto& prompts = std::get<std::vector<RawPrompt>>(request.input);
  if (prompts.size() > 1 || request.top_logprobs) {
    return "several prompts, or a prompt with 'logprobs'";
  }
  if (flavour == Flavour::ninfer) {
    return "a prompt without messages";
  }
  const bool text = std::holds_alternative<std::string>(prompts.at(0));
  return text || takes_tokens ? Lack() : Lack("a prompt of token ids");
}

void write_request(JsonWriter& json, const Request& request, const Upstream& upstream) {
  const Field source = forwarded_body(request, upstream.flavour);
  json.set("model", upstream.model);
  // Of a server that we do not know, the client knows more than we do.
  const bool respell = !source || upstream.flavour != Flavour::other;
  if (request.conversation() == nullptr) {
    write_prompt(json, std::get<std::vector<RawPrompt>>(request.input).at(0));
  } else {
    write_conversation(json, request, upstream.flavour);
    if (respell) {
      write_reasoning(json, request, upstream);
    }
  }
  write_sampling(json, request, upstream.flavour);
  json.set("stream", true).object("stream_options").set("include_usage", true);
  copy_members(json, source["stream_options"], {"include_usage"});
  json.end();
  for (const Field member : source.members()) {
    const std::string_view key = member.key();
    if (!may_be_among(key, rewritten) && !(respell && may_be_among(key, reasoning_controls))) {
      forward_member(json, member, upstream);
    }
  }
}

}  // namespace headgate::api::openai
