#include <fmt/core.h>

#include <algorithm>

#include "gateway/api/anthropic.h"
#include "gateway/api/blocks.h"
#include "gateway/api/extras.h"

namespace headgate::api::anthropic {
namespace {

using Place = Extra::Place;

std::string_view stop_reason(const Finished& finished) {
  switch (finished.reason) {
    case FinishReason::length:
      return "max_tokens";
    case FinishReason::tool_calls:
      return "tool_use";
    case FinishReason::content_filter:
      return "refusal";
    default:
      return finished.stop_sequence.empty() ? "end_turn" : "stop_sequence";
  }
}

// Here the input count leaves out what was read from a cache or written to one.
void write_usage(JsonWriter& json, const Usage& usage) {
  json.object("usage");
  json.set("input_tokens", usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens);
  json.set("cache_creation_input_tokens", usage.cache_write_tokens);
  json.set("cache_read_input_tokens", usage.cached_tokens);
  json.set("output_tokens", usage.output_tokens);
  if (usage.reasoning_tokens > 0) {
    json.object("output_tokens_details").set("thinking_tokens", usage.reasoning_tokens).end();
  }
  write_extras(json, usage.extras, Place::usage);
  json.end();
}

void write_block(JsonWriter& json, const Block& block) {
  json.object();
  if (!block.channel) {
    json.set("type", "tool_use").set("id", block.call_id).set("name", block.name);
    json.set("input", Raw{arguments_object(block.text)});
  } else if (block.channel == Channel::reasoning) {
    json.set("type", "thinking").set("thinking", block.text);
    json.set("signature", block.open ? "" : local_signature);
  } else {
    json.set("type", "text").set("text", block.text);
  }
  json.end();
}

// A block of an upstream that speaks Messages, joined from its deltas whatever its type.
class RelayedBlock {
 public:
  explicit RelayedBlock(const std::string& start) { add(start, true); }

  void add(const std::string& piece, bool start = false) {
    const Document document(piece);
    for (const Field member : Field(document).members()) {
      const std::string_view key = member.key();
      if (key == "partial_json") {
        input_ += member.text();
      } else if (key == "citation") {
        merge_extra(members_, {Place::message, "citations", fmt::format("[{}]", member.raw())});
      } else if (start || key != "type") {
        merge_extra(members_, {Place::message, std::string(key), std::string(member.raw())});
      }
    }
  }

  void write(JsonWriter& json) {
    if (!input_.empty()) {
      merge_extra(members_, {Place::message, "input", arguments_object(input_)});
    }
    write_extras(json.object(), members_, Place::message);
    json.end();
  }

 private:
  Extras members_;
  std::string input_;
};

class MessageEncoder final : public BlockReply {
 public:
  MessageEncoder(const Request& request, std::string model)
      : BlockReply(request, "msg_"), model_(std::move(model)) {}

  void event(const Event& event, std::string& out) override {
    const Extra* relayed = nullptr;
    for (const Extra& extra : event.extras) {
      if (extra.place == Place::block_start || extra.place == Place::block_delta) {
        relayed = &extra;
      } else if (extra.place != Place::message) {
        merge_extra(extras_, extra);
      }
    }
    begin(out);
    relay_events(event.extras, out);
    if (relayed != nullptr) {
      relay(*relayed, out);
    } else {
      add_to_blocks(event, out);
    }
  }

  void end(const Usage& usage, std::string& out) override {
    if (!stream()) {
      write_whole(usage, out);
      return;
    }
    begin(out);
    stop_relayed(out);
    write_event(out, "message_delta", [&](JsonWriter& json) {
      write_stop(json.object("delta"));
      write_usage(json.end(), usage);
      write_extras(json, extras_, Place::reply);
      write_route(json);
    });
    relay_events(usage.extras, out);
    write_event(out, "message_stop", [](JsonWriter& /*json*/) {});
  }

  void keep_alive(std::string& out) override {
    write_event(out, "ping", [](JsonWriter& /*json*/) {});
  }

  void fail(const Error& error, std::string& out) override {
    out.append("event: error\ndata: ").append(error_body(error)).append("\n\n");
  }

 private:
  void open_message(JsonWriter& json) const {
    json.object().set("id", id()).set("type", "message").set("role", "assistant");
    json.set("model", model_);
  }

  void write_stop(JsonWriter& json) const {
    // An upstream's own reason says more than ours.
    const bool given = std::ranges::any_of(extras_, [](const Extra& extra) {
      return extra.place == Place::choice && extra.key == "stop_reason";
    });
    if (!given) {
      json.set("stop_reason", stop_reason(finished()));
    }
    const bool matched = finished().reason == FinishReason::stop;
    json.set_or_null("stop_sequence", matched ? finished().stop_sequence : "");
    write_extras(json, extras_, Place::choice);
  }

  void write_whole(const Usage& usage, std::string& out) {
    JsonWriter json(out);
    open_message(json);
    json.array("content");
    for (const Block& block : blocks()) {
      write_block(json, block);
    }
    for (RelayedBlock& block : relayed_blocks_) {
      block.write(json);
    }
    write_stop(json.end());
    write_usage(json, usage);
    write_extras(json, extras_, Place::reply);
    json.end();
  }

  // The counts are not known yet. Clients take them from message_delta.
  void begin(std::string& out) {
    if (!stream() || std::exchange(begun_, true)) {
      return;
    }
    write_event(out, "message_start", [&](JsonWriter& json) {
      open_message(json.key("message"));
      json.array("content").end().set("stop_reason", nullptr).set("stop_sequence", nullptr);
      write_usage(json, {});
      write_extras(json, extras_, Place::reply);
      json.end();
    });
    std::erase_if(extras_, [](const Extra& extra) { return extra.place == Place::reply; });
  }

  void relay(const Extra& piece, std::string& out) {
    const bool starts = piece.place == Place::block_start;
    if (!stream() && starts) {
      relayed_blocks_.emplace_back(piece.json);
    } else if (!stream()) {
      relayed_blocks_.back().add(piece.json);
    } else if (starts) {
      stop_relayed(out);
      write_event(out, "content_block_start", [&](JsonWriter& json) {
        json.set("index", relayed_++).set("content_block", Raw{piece.json});
      });
    } else {
      write_event(out, "content_block_delta", [&](JsonWriter& json) {
        json.set("index", relayed_ - 1).set("delta", Raw{piece.json});
      });
    }
  }

  // Those of a type that we do not know. A plain reply has no place for them.
  void relay_events(const Extras& extras, std::string& out) const {
    for (const Extra& extra : extras) {
      if (stream() && extra.place == Place::message) {
        JsonWriter(out.append("event: ").append(extra.key).append("\ndata: ")).add(Raw{extra.json});
        out += "\n\n";
      }
    }
  }

  void stop_relayed(std::string& out) const {
    if (relayed_ > 0) {
      write_block_stop(out, relayed_ - 1);
    }
  }

  static void write_block_stop(std::string& out, std::size_t index) {
    write_event(out, "content_block_stop", [&](JsonWriter& json) { json.set("index", index); });
  }

  static void write_delta(std::string& out, std::size_t index, std::string_view type,
                          std::string_view key, std::string_view text) {
    write_event(out, "content_block_delta", [&](JsonWriter& json) {
      json.set("index", index).object("delta").set("type", type).set(key, text).end();
    });
  }

  void opened(std::size_t index, std::string& out) override {
    write_event(out, "content_block_start", [&](JsonWriter& json) {
      write_block(json.set("index", index).key("content_block"), blocks()[index]);
    });
  }

  void grew(std::size_t index, std::string_view text, std::string& out) override {
    const std::optional<Channel> channel = blocks()[index].channel;
    if (!channel) {
      write_delta(out, index, "input_json_delta", "partial_json", text);
    } else if (channel == Channel::reasoning) {
      write_delta(out, index, "thinking_delta", "thinking", text);
    } else {
      write_delta(out, index, "text_delta", "text", text);
    }
  }

  void closed(std::size_t index, std::string& out) override {
    if (blocks()[index].channel == Channel::reasoning) {
      write_delta(out, index, "signature_delta", "signature", local_signature);
    }
    write_block_stop(out, index);
  }

  std::string model_;
  bool begun_ = false;
  Extras extras_;
  std::size_t relayed_ = 0;                   // blocks, when streaming
  std::vector<RelayedBlock> relayed_blocks_;  // when not
};

std::string_view own_error_type(int status) {
  switch (status) {
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 503:
      return "overloaded_error";
    default:
      return error_type(status, "api_error");
  }
}

// Claude Code compacts on these words, and reads the numbers to know how far.
std::string error_message(const Error& error) {
  if (!error.overflow) {
    return error.what();
  }
  const auto [prompt, context] = *error.overflow;
  if (prompt == 0 || context == 0) {
    return fmt::format("prompt is too long: {}", error.what());
  }
  // A prompt that fits, but leaves too little room for output, has the maximum below it.
  return fmt::format("prompt is too long: {} tokens > {} maximum", prompt,
                     std::min(context, prompt - 1));
}

}  // namespace

std::unique_ptr<Encoder> message_encoder(const Request& request, const std::string& model) {
  return std::make_unique<MessageEncoder>(request, model);
}

std::string error_body(const Error& error) {
  std::string body;
  JsonWriter json(body);
  json.object().set("type", "error").object("error").set("type", own_error_type(error.status));
  json.set("message", error_message(error)).end().end();
  return body;
}

std::string token_count_body(std::int32_t tokens) {
  return fmt::format(R"({{"input_tokens":{}}})", tokens);
}

}  // namespace headgate::api::anthropic
