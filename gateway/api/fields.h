// The fields that more than one API has, each read in one place.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gateway/api/json.h"
#include "gateway/api/request.h"

namespace headgate::api {

inline constexpr std::size_t max_stops = 16;
inline constexpr std::size_t max_stop_bytes = 1024;
inline constexpr std::size_t max_biases = 1024;

// In the order of Role.
inline constexpr std::array<std::string_view, 4> role_names{"system", "user", "assistant", "tool"};

// A field that would change the answer in a way that we cannot.
struct Unsupported {
  std::string_view field;
  std::string_view harmless = "null";  // the JSON value that asks for nothing
  std::string_view advice;
};

// As the client sent it. Absent for a Request that was not parsed.
Field body_of(const Request& request);

// A Request with its source, model, sampling and `stream`.
Request begin_request(Api api, std::string body, std::span<const Unsupported> unsupported);

[[noreturn]] void refuse_unsupported(const Field& field, std::string_view allowed);
[[noreturn]] void refuse_content(const Field& part);

std::optional<std::int32_t> read_token_limit(const Field& field);
std::vector<std::string> read_stops(const Field& field);

// From every spelling that clients use, whatever the API that it comes from.
Reasoning read_reasoning(const Field& body);

// `format` has the type, and `details` the name and the schema.
std::optional<JsonFormat> read_format(const Field& format, const Field& details);

// Calls `read_part` for each part, or appends to the message's text if `content` is a string.
void read_content(const Field& content, Message& message,
                  void (*read_part)(const Field& part, Message& message));

// A message's parts as Chat Completions and Responses write them.
void read_openai_part(const Field& part, Message& message);

// Of a message or a delta of Chat Completions, under either of its names.
Field reasoning_in(const Field& message);

// Of the `function` of a call in Chat Completions. Some write them as an object, not as text.
std::string_view arguments_in(const Field& function);

Role read_role(const Field& field);

std::string_view read_name(const Field& field);

// An entry of Conversation::tools. `tool` may have a description and `strict`.
boost::json::value function_tool(std::string_view name, const Field& tool,
                                 boost::json::value parameters);

std::string_view tool_name(const boost::json::value& tool);

// The tool_choice of Chat Completions and Responses. `name_of` gives the function that an object
// names, and `allowed` is where `allowed_tools` keeps its mode and its list.
ToolChoice read_openai_tool_choice(const Field& choice, const Field& allowed,
                                   std::string (*name_of)(const Field& named));

// Refuses `choice` if the conversation asks for a tool that it does not declare.
void check_tool_choice(const Conversation& conversation, const Field& choice);

}  // namespace headgate::api
