#include <fmt/core.h>

#include <unordered_set>

#include "gateway/api/fields.h"
#include "gateway/api/json_writer.h"
#include "gateway/api/responses.h"

namespace headgate::api::openai {
namespace {

namespace json = boost::json;

constexpr std::string_view stateless =
    "nothing is stored, so send the whole conversation in 'input'";
constexpr std::string_view no_logprobs = "log-probabilities come from /v1/chat/completions";

constexpr Unsupported unsupported_in_responses[] = {
    {"background", "false"},
    {"conversation", "null", stateless},
    {"moderation"},
    {"previous_response_id", "null", stateless},
    {"prompt", "null", stateless},
    {"top_logprobs", "0", no_logprobs},
};

// The longest that OpenAI's and Anthropic's servers accept.
constexpr std::size_t max_function_name = 64;

// The same on every turn, so that prompts keep their prefix.
std::string function_name(std::string_view space, std::string_view name) {
  if (space.empty()) {
    return std::string(name);
  }
  std::string joined = fmt::format("{}{}{}", space, space.ends_with("__") ? "" : "__", name);
  if (joined.size() <= max_function_name) {
    return joined;
  }
  const std::string lead = fmt::format("t{:08x}_", std::hash<std::string>()(joined) & 0xFFFFFFFF);
  std::size_t cut = joined.size() - (max_function_name - lead.size());
  while ((joined[cut] & 0xC0) == 0x80) {
    ++cut;
  }
  return lead + joined.substr(cut);
}

// Of a call, or of a choice of tool.
std::string function_named_by(const Field& item) {
  return function_name(item["namespace"].text_or(""), read_name(item["name"]));
}

// A custom tool takes free text, and a model calls only functions.
json::value custom_parameters(const Field& format) {
  std::string description = "The tool's whole input, as plain text.";
  if (format["type"].is("grammar")) {
    description += fmt::format(" It must follow this {} grammar:\n{}", format["syntax"].text(),
                               format["definition"].text());
  }
  const json::object input{{"type", "string"}, {"description", description}};
  return json::object{{"type", "object"},
                      {"properties", json::object{{"input", input}}},
                      {"required", json::array{"input"}}};
}

class ConversationReader {
 public:
  Conversation read(const Field& body) && {
    read_tools(body["tools"], {});
    if (const Field instructions = body["instructions"]; !instructions.text_or("").empty()) {
      add(Role::system).content = instructions.text();
    }
    const Field input = body["input"];
    if (input.is_text()) {
      add(Role::user).content = input.text();
    } else {
      for (const Field item : input.items()) {
        read_item(item);
      }
    }
    if (conversation_.messages.empty()) {
      input.required().refuse("must hold at least one message");
    }
    read_options(body);
    return std::move(conversation_);
  }

 private:
  void read_options(const Field& body) {
    const Field choice = body["tool_choice"];
    conversation_.tool_choice = read_openai_tool_choice(choice, choice, [](const Field& named) {
      if (const Field type = named["type"]; !type.is("function") && !type.is("custom")) {
        refuse_unsupported(type, R"("function" or "custom")");
      }
      return function_named_by(named);
    });
    check_tool_choice(conversation_, choice);
    if (const Field parallel = body["parallel_tool_calls"]) {
      conversation_.parallel_tool_calls = parallel.flag();
    }
    conversation_.reasoning = read_reasoning(body);
    const Field format = body["text"]["format"];
    conversation_.format = read_format(format, format);
  }

  // Hosted tools, such as web_search, run at OpenAI. Agents declare them whatever the server, so
  // they are not refused; the model is not told of them.
  void read_tools(const Field& tools, const Field& space) {
    for (const Field tool : tools.items()) {
      const std::string_view type = tool["type"].text();
      if (type == "namespace" && !space) {
        const std::size_t first = conversation_.tools.size();
        read_tools(tool["tools"].required(), tool);
        describe_namespace(first, tool["description"].text_or(""));
      } else if (type == "function" || type == "custom") {
        read_tool(tool, space ? read_name(space["name"]) : "", type == "custom");
      }
    }
  }

  // Once, at the head of its first tool's description.
  void describe_namespace(std::size_t first, std::string_view description) {
    if (first < conversation_.tools.size() && !description.empty()) {
      json::value& own = conversation_.tools[first].at("function").as_object()["description"];
      own = own.is_string()
                ? fmt::format("{}\n\n{}", description, std::string_view(own.get_string()))
                : std::string(description);
    }
  }

  void read_tool(const Field& tool, std::string_view space, bool custom) {
    const std::string_view name = read_name(tool["name"]);
    std::string function = function_name(space, name);
    if (!functions_.insert(function).second) {
      tool["name"].refuse(fmt::format("gives a second tool the name '{}'", function));
    }
    const Field parameters = tool["parameters"];
    conversation_.tools.push_back(
        function_tool(function, tool,
                      custom ? custom_parameters(tool["format"])
                             : (parameters ? parameters.object() : parameters).value()));
    if (custom || !space.empty()) {
      conversation_.aliases.push_back(
          {std::move(function), std::string(space), std::string(name), custom});
    }
  }

  void read_item(const Field& item) {
    const std::string_view type =
        item["type"].text_or(item["id"] && !item["role"] ? "item_reference" : "message");
    if (type == "message") {
      const Role role = read_role(item["role"]);
      read_content(item["content"], role == Role::assistant ? turn() : add(role), read_openai_part);
    } else if (type == "function_call" || type == "custom_tool_call") {
      read_call(item, type == "custom_tool_call");
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      Message& result = add(Role::tool);
      result.tool_call_id = item["call_id"].optional_text();
      read_content(item["output"], result, read_openai_part);
    } else if (type == "reasoning") {
      read_thought(item);
    } else if (type == "additional_tools") {
      read_tools(item["tools"], {});
    } else if (type == "item_reference") {
      item.refuse(fmt::format("refers to an earlier item, but {}", stateless),
                  "unsupported_content");
    } else if (type != "web_search_call") {  // which holds a query, and none of what was found
      item.refuse(fmt::format("has the type '{}', which is not supported", type),
                  "unsupported_content");
    }
  }

  void read_call(const Field& item, bool custom) {
    ToolCall call{std::string(item["call_id"].text()), function_named_by(item)};
    if (custom) {
      JsonWriter(call.arguments).object().set("input", item["input"].text()).end();
    } else {
      call.arguments = item["arguments"].text_or("");
    }
    (after_assistant() ? conversation_.messages.back() : add(Role::assistant))
        .calls.push_back(std::move(call));
  }

  // Only OpenAI can read `encrypted_content`.
  void read_thought(const Field& item) {
    const bool whole = !item["content"].items().empty();
    std::string text;
    for (const Field part : item[whole ? "content" : "summary"].items()) {
      text.append(whole || text.empty() ? "" : "\n\n").append(part["text"].text());
    }
    if (!text.empty()) {
      std::optional<std::string>& reasoning = turn().reasoning;
      (reasoning ? *reasoning : reasoning.emplace()) += text;
    }
  }

  Message& add(Role role) { return conversation_.messages.emplace_back(Message{.role = role}); }

  bool after_assistant() const {
    return !conversation_.messages.empty() && conversation_.messages.back().role == Role::assistant;
  }

  // One answer comes back as several items: its reasoning, its text and its calls.
  Message& turn() {
    if (after_assistant()) {
      if (Message& last = conversation_.messages.back();
          last.content.empty() || !last.calls.empty()) {
        return last;
      }
    }
    return add(Role::assistant);
  }

  Conversation conversation_;
  std::unordered_set<std::string> functions_;
};

}  // namespace

Request parse_response_request(std::string body, const http::Headers& /*headers*/) {
  Request request = begin_request(Api::responses, std::move(body), unsupported_in_responses);
  const Field fields(*request.source);
  request.input = ConversationReader().read(fields);
  request.max_tokens = read_token_limit(fields["max_output_tokens"]);
  request.stop = read_stops(fields["stop"]);
  for (const Field extra : fields["include"].items()) {
    if (extra.is("message.output_text.logprobs")) {
      extra.refuse(fmt::format("is not supported: {}", no_logprobs), "unsupported_parameter");
    }
  }
  return request;
}

}  // namespace headgate::api::openai
