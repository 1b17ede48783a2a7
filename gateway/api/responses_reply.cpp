#include <algorithm>
#include <array>
#include <ctime>

#include "gateway/api/blocks.h"
#include "gateway/api/extras.h"
#include "gateway/api/fields.h"
#include "gateway/api/responses.h"

namespace headgate::api::openai {
namespace {

// The words of an item and of its events.
struct ItemKind {
  std::string_view id_prefix;
  std::string_view type;
  std::string_view part;  // a call has none
  std::string_view key;   // of its text
  std::string_view delta_event;
  std::string_view done_event;
};

// In the order of Channel.
constexpr std::array<ItemKind, 3> text_items{{
    {"msg_", "message", "output_text", "text", "response.output_text.delta",
     "response.output_text.done"},
    {"rs_", "reasoning", "reasoning_text", "text", "response.reasoning_text.delta",
     "response.reasoning_text.done"},
    {"msg_", "message", "refusal", "refusal", "response.refusal.delta", "response.refusal.done"},
}};
constexpr ItemKind function_item{"fc_",
                                 "function_call",
                                 "",
                                 "arguments",
                                 "response.function_call_arguments.delta",
                                 "response.function_call_arguments.done"};
constexpr ItemKind custom_item{"ctc_",
                               "custom_tool_call",
                               "",
                               "input",
                               "response.custom_tool_call_input.delta",
                               "response.custom_tool_call_input.done"};

// What the model wrote, if that is not the one argument that it was asked for.
std::string custom_input(const std::string& arguments) {
  const Document document(arguments_object(arguments));
  const Field input = Field(document)["input"];
  return input.is_text() ? std::string(input.text()) : arguments;
}

// The members of a response that repeat its request, in an object that is left open.
std::string repeated_settings(const Request& request, std::string_view id, std::string_view model) {
  const Field body = body_of(request);
  std::string settings;
  JsonWriter json(settings);
  json.object().set("id", id).set("object", "response").set("created_at", std::time(nullptr));
  json.set("model", model).set("store", false).set("previous_response_id", nullptr);
  constexpr std::pair<std::string_view, std::string_view> defaults[] = {
      {"instructions", "null"},
      {"max_output_tokens", "null"},
      {"metadata", "{}"},
      {"parallel_tool_calls", "true"},
      {"reasoning", "null"},
      {"temperature", "null"},
      {"text", R"({"format":{"type":"text"}})"},
      {"tool_choice", R"("auto")"},
      {"top_p", "null"},
  };
  for (const auto& [name, otherwise] : defaults) {
    const Field field = body[name];
    json.set(name, Raw{field ? field.raw() : otherwise});
  }
  json.array("tools");
  for (const Field tool : body["tools"].items()) {
    if (tool["type"].is("function")) {  // a reply must have these two, and a request need not
      copy_members(json.object(), tool, {"parameters", "strict"});
      json.set("parameters", Raw{tool["parameters"].raw()});
      json.set("strict", tool["strict"].is_true()).end();
    } else {
      json.add(Raw{tool.raw()});
    }
  }
  json.end();
  return settings;
}

std::string_view failure_code(const Error& error) {
  if (error.overflow) {
    return "context_length_exceeded";
  }
  if (error.status == 429) {
    return "rate_limit_exceeded";
  }
  return error.status < 500 ? "invalid_prompt" : "server_error";
}

class ResponseEncoder final : public BlockReply {
 public:
  ResponseEncoder(const Request& request, const std::string& model)
      : BlockReply(request, "resp_"),
        settings_(repeated_settings(request, id(), model)),
        aliases_(request.conversation()->aliases) {}

  void event(const Event& event, std::string& out) override {
    begin(out);
    add_to_blocks(event, out);
  }

  void end(const Usage& usage, std::string& out) override {
    const State state{ended_early() ? "incomplete" : "completed", &usage};
    if (!stream()) {
      write_response(out, state);
      return;
    }
    begin(out);
    report(ended_early() ? "response.incomplete" : "response.completed", state, out);
  }

  // Codex does not count a comment as a sign of life.
  void keep_alive(std::string& out) override {
    begin(out);
    report("response.in_progress", {}, out);
  }

  void fail(const Error& error, std::string& out) override {
    begin(out);
    report("response.failed", {.status = "failed", .error = &error}, out);
  }

  // Codex compacts on this event, and takes a cut connection for a fault of the network.
  bool streams(const Error& error) const override { return error.overflow.has_value(); }

 private:
  struct State {
    std::string_view status = "in_progress";
    const Usage* usage = nullptr;
    const Error* error = nullptr;
  };

  struct Item {
    const ItemKind* kind = nullptr;
    const ToolAlias* alias = nullptr;
    std::string id;
  };

  const Item& item(std::size_t index) {
    while (items_.size() <= index) {
      const Block& block = blocks()[items_.size()];
      Item added{&function_item};
      if (block.channel) {
        added.kind = &text_items.at(static_cast<std::size_t>(*block.channel));
      } else if (const auto alias = std::ranges::find(aliases_, block.name, &ToolAlias::function);
                 alias != aliases_.end()) {
        added = {alias->custom ? &custom_item : &function_item, &*alias};
      }
      added.id = random_id(added.kind->id_prefix);
      items_.push_back(std::move(added));
    }
    return items_[index];
  }

  void emit(std::string& out, std::string_view type, const auto& write) {
    write_event(out, type,
                [&](JsonWriter& json) { write(json.set("sequence_number", events_++)); });
  }

  void begin(std::string& out) {
    if (stream() && events_ == 0) {
      report("response.created", {}, out);
    }
  }

  void report(std::string_view type, const State& state, std::string& out) {
    emit(out, type, [&](JsonWriter& json) {
      if (state.usage != nullptr) {
        write_route(json);
      }
      json.key("response");
      write_response(out, state);
    });
  }

  void write_response(std::string& out, const State& state) {
    JsonWriter json = JsonWriter::resume(out.append(settings_));
    json.set("status", state.status).key("error");
    if (state.error != nullptr) {
      json.object().set("code", failure_code(*state.error));
      json.set("message", state.error->what()).end();
    } else {
      json.add(nullptr);
    }
    json.key("incomplete_details");
    if (state.status == "incomplete") {
      const bool length = finished().reason == FinishReason::length;
      json.object().set("reason", length ? "max_output_tokens" : "content_filter").end();
    } else {
      json.add(nullptr);
    }
    json.array("output");
    for (std::size_t index = 0; state.usage != nullptr && index < blocks().size(); ++index) {
      write_item(json, index);
    }
    json.end();
    if (state.usage != nullptr) {
      write_usage(json, *state.usage);
    }
    json.end();
  }

  static void write_usage(JsonWriter& json, const Usage& usage) {
    json.object("usage").set("input_tokens", usage.prompt_tokens);
    json.object("input_tokens_details").set("cached_tokens", usage.cached_tokens);
    json.set("cache_write_tokens", usage.cache_write_tokens).end();
    json.set("output_tokens", usage.output_tokens);
    json.object("output_tokens_details").set("reasoning_tokens", usage.reasoning_tokens).end();
    json.set("total_tokens", usage.prompt_tokens + usage.output_tokens).end();
  }

  void write_item(JsonWriter& json, std::size_t index) {
    const Block& block = blocks()[index];
    const auto& [kind, alias, item_id] = item(index);
    const char* done = block.cut ? "incomplete" : "completed";
    json.object().set("type", kind->type).set("id", item_id);
    json.set("status", block.open ? "in_progress" : done);
    if (!block.channel) {
      json.set("call_id", block.call_id).set("name", alias != nullptr ? alias->name : block.name);
      if (alias != nullptr && !alias->space.empty()) {
        json.set("namespace", alias->space);
      }
      write_text(json, index);
    } else {
      if (block.channel == Channel::reasoning) {
        json.array("summary").end();
      } else {
        json.set("role", "assistant");
      }
      json.array("content");
      if (!block.open) {
        write_part(json, index);
      }
      json.end();
    }
    json.end();
  }

  void write_part(JsonWriter& json, std::size_t index) {
    write_text(json.object().set("type", item(index).kind->part), index);
    if (blocks()[index].channel == Channel::content) {
      json.array("annotations").end().array("logprobs").end();
    }
    json.end();
  }

  void write_text(JsonWriter& json, std::size_t index) {
    const std::string& text = blocks()[index].text;
    const ItemKind* kind = item(index).kind;
    if (kind == &custom_item) {
      json.set(kind->key, custom_input(text));
    } else {
      json.set(kind->key, text);
    }
  }

  void emit_item(std::string& out, std::string_view type, std::size_t index) {
    emit(out, type,
         [&](JsonWriter& json) { write_item(json.set("output_index", index).key("item"), index); });
  }

  // An event about what is inside an item.
  void emit_inside(std::string& out, std::string_view type, std::size_t index, const auto& write) {
    emit(out, type, [&](JsonWriter& json) {
      json.set("item_id", item(index).id).set("output_index", index);
      if (blocks()[index].channel) {
        json.set("content_index", 0);
      }
      if (type.starts_with("response.output_text.")) {
        json.array("logprobs").end();
      }
      write(json);
    });
  }

  void emit_part(std::string& out, std::string_view type, std::size_t index) {
    if (blocks()[index].channel) {
      emit_inside(out, type, index, [&](JsonWriter& json) { write_part(json.key("part"), index); });
    }
  }

  void emit_delta(std::string& out, std::size_t index, std::string_view text) {
    emit_inside(out, item(index).kind->delta_event, index,
                [&](JsonWriter& json) { json.set("delta", text); });
  }

  void opened(std::size_t index, std::string& out) override {
    emit_item(out, "response.output_item.added", index);
    emit_part(out, "response.content_part.added", index);
  }

  // A custom tool's input is known only once its arguments are whole.
  void grew(std::size_t index, std::string_view text, std::string& out) override {
    if (item(index).kind != &custom_item) {
      emit_delta(out, index, text);
    }
  }

  void closed(std::size_t index, std::string& out) override {
    const Block& block = blocks()[index];
    const Item& done = item(index);
    if (done.kind == &custom_item) {
      emit_delta(out, index, custom_input(block.text));
    }
    emit_inside(out, done.kind->done_event, index, [&](JsonWriter& json) {
      if (done.kind == &function_item) {
        json.set("name", done.alias != nullptr ? done.alias->name : block.name);
      }
      write_text(json, index);
    });
    emit_part(out, "response.content_part.done", index);
    // Codex runs a call as soon as its item is done, whatever the status.
    if (block.channel || !block.cut) {
      emit_item(out, "response.output_item.done", index);
    }
  }

  std::string settings_;
  std::vector<ToolAlias> aliases_;
  std::vector<Item> items_;  // for each block
  std::int64_t events_ = 0;
};

}  // namespace

std::unique_ptr<Encoder> response_encoder(const Request& request, const std::string& model) {
  return std::make_unique<ResponseEncoder>(request, model);
}

}  // namespace headgate::api::openai
