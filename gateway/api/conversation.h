// A Conversation in the JSON that chat templates and OpenAI-compatible servers read.
#pragma once

#include <array>
#include <string_view>

#include "gateway/api/request.h"

namespace headgate::api {

// In the order of Role.
inline constexpr std::array<std::string_view, 4> role_names{"system", "user", "assistant", "tool"};

// The two differ in a tool call's `arguments`: an object for templates, a string on the wire.
enum class Reader : std::uint8_t { chat_template, wire };

// The system messages that open the conversation become one, since templates look only at the
// first.
boost::json::array messages_json(const Conversation& conversation, Reader reader);

boost::json::object tool_call_json(const ToolCall& call, Reader reader);

// The client's own variables, and its reasoning effort unless they say otherwise.
boost::json::object template_variables(const Conversation& conversation);

}  // namespace headgate::api
