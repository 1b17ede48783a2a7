// The one Request that every API is parsed into, and that every back end is driven from.
#pragma once

#include <boost/json/value.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engines/protocol/messages.h"

namespace headgate::api {

enum class Role : std::uint8_t { system, user, assistant, tool };

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // as the model wrote them: usually JSON, but not always
  bool operator==(const ToolCall&) const = default;
};

struct Message {
  Role role = Role::user;
  std::string content;
  std::optional<std::string> name;
  std::optional<std::string> reasoning;     // assistant
  std::vector<ToolCall> calls;              // assistant
  std::optional<std::string> tool_call_id;  // tool
};

struct Conversation {
  std::vector<Message> messages;
  boost::json::array tools;  // {"type": "function", "function": {...}}, keys in the client's order
  std::optional<bool> parallel_tool_calls;
  std::optional<std::string> reasoning_effort;
  boost::json::object template_variables;
};

// Text or tokens to continue, with no chat template.
using RawPrompt = std::variant<std::string, std::vector<Token>>;

// What is unset takes the checkpoint's default.
struct Sampling {
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<std::int32_t> top_k;  // 0 keeps all
  std::optional<double> min_p;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<double> repetition_penalty;
  std::optional<std::int64_t> seed;
  std::vector<protocol::TokenBias> logit_bias;
};

struct Request {
  std::string model;
  std::variant<Conversation, std::vector<RawPrompt>> input;
  Sampling sampling;
  std::vector<std::string> stop;
  std::optional<std::int32_t> max_tokens;    // for each choice
  std::int32_t samples = 1;                  // choices for each prompt
  std::optional<std::int32_t> top_logprobs;  // set, even to 0, to get log-probabilities
  bool ignore_eos = false;
  bool stream = false;
  bool stream_usage = false;

  // Null for raw prompts.
  const Conversation* conversation() const { return std::get_if<Conversation>(&input); }

  // Whether it declares tools or holds a tool's result.
  bool uses_tools() const {
    const Conversation* chat = conversation();
    return chat != nullptr && (!chat->tools.empty() ||
                               std::ranges::count(chat->messages, Role::tool, &Message::role) > 0);
  }

  // Choice i answers prompt i / samples.
  std::int32_t choices() const {
    const auto* prompts = std::get_if<std::vector<RawPrompt>>(&input);
    return samples * (prompts != nullptr ? static_cast<std::int32_t>(prompts->size()) : 1);
  }
};

}  // namespace headgate::api
