#include <algorithm>
#include <array>
#include <ctime>
#include <unordered_set>

#include "gateway/api/answer.h"
#include "gateway/api/extras.h"
#include "gateway/api/openai.h"
#include "gateway/api/reply.h"
#include "gateway/http/sse.h"

namespace headgate::api::openai {
namespace {

using Place = Extra::Place;
using Logprobs = std::vector<TokenLogprobs>;

std::string_view finish_name(FinishReason reason) {
  constexpr std::array names{"stop", "length", "tool_calls", "content_filter"};
  return names.at(static_cast<std::size_t>(reason));
}

// JSON has no infinity; this is the value that OpenAI gives to a token it deems impossible.
double finite(double logprob) {
  constexpr double least = -9999;
  return logprob > least ? logprob : least;
}

void write_usage(JsonWriter& json, const Usage& usage) {
  json.object("usage").set("prompt_tokens", usage.prompt_tokens);
  json.set("completion_tokens", usage.output_tokens);
  json.set("total_tokens", usage.prompt_tokens + usage.output_tokens);
  json.object("prompt_tokens_details").set("cached_tokens", usage.cached_tokens);
  if (usage.cache_write_tokens > 0) {
    json.set("cache_write_tokens", usage.cache_write_tokens);
  }
  write_extras(json, usage.extras, Place::input_details);
  json.end().object("completion_tokens_details").set("reasoning_tokens", usage.reasoning_tokens);
  write_extras(json, usage.extras, Place::output_details);
  write_extras(json.end(), usage.extras, Place::usage);
  json.end();
}

// The envelope that both APIs put around their choices.
class Envelope : public Reply {
 public:
  void event(const Event& event, std::string& out) final {
    if (!stream()) {
      answer_.add(event);
      return;
    }
    const auto* text = std::get_if<Text>(&event.content);
    const auto* finished = std::get_if<Finished>(&event.content);
    JsonWriter json = open_chunk(out);
    json.array("choices").object().set("index", event.choice);
    write_piece(json, event);
    json.key("logprobs");
    if (text != nullptr && !text->logprobs.empty()) {
      write_logprobs(json, event.choice, text->logprobs);
    } else {
      json.add(nullptr);
    }
    json.set_or_null("finish_reason", finished != nullptr ? finish_name(finished->reason) : "");
    write_extras(json, event.extras, Place::choice);
    write_extras(json.end().end(), event.extras, Place::reply);
    if (stream_usage_) {
      json.set("usage", nullptr);
    }
    if (finished != nullptr) {
      write_route(json);
    }
    json.end();
    out += "\n\n";
  }

  void end(const Usage& usage, std::string& out) final {
    if (!stream()) {
      write_whole(usage, out);
      return;
    }
    if (stream_usage_) {
      JsonWriter json = open_chunk(out);
      write_usage(json.array("choices").end(), usage);
      write_extras(json, usage.extras, Place::reply);
      write_route(json);
      json.end();
      out += "\n\n";
    }
    http::write_sse_event(out, "[DONE]");
  }

  void keep_alive(std::string& out) final { out += ": keep-alive\n\n"; }

  void fail(const Error& error, std::string& out) final {
    http::write_sse_event(out, error_body(error));
  }

 protected:
  Envelope(const Request& request, std::string_view model, std::string_view id_prefix,
           std::string_view object)
      : Reply(request, id_prefix),
        logprobs_(request.top_logprobs.has_value()),
        stream_usage_(request.stream_usage) {
    opening_.reserve(usual_bytes / 4);
    JsonWriter json(opening_);
    json.object().set("id", id()).set("object", object);
    json.set("created", std::time(nullptr)).set("model", model);
  }

 private:
  static constexpr std::size_t usual_bytes = 1000;

  virtual void write_choice(JsonWriter& json, const Choice& choice) = 0;
  virtual void write_piece(JsonWriter& json, const Event& event) = 0;
  virtual void write_logprobs(JsonWriter& json, std::size_t choice, const Logprobs& tokens) = 0;

  JsonWriter open(std::string& out, std::string_view lead) const {
    if (out.capacity() < usual_bytes) {
      out.reserve(usual_bytes);
    }
    return JsonWriter::resume(out.append(lead).append(opening_));
  }

  JsonWriter open_chunk(std::string& out) const { return open(out, "data: "); }

  void write_whole(const Usage& usage, std::string& out) {
    JsonWriter json = open(out, "");
    json.array("choices");
    for (std::size_t index = 0; index < answer_.choices.size(); ++index) {
      const Choice& choice = answer_.choices[index];
      write_choice(json.object().set("index", index), choice);
      json.key("logprobs");
      if (logprobs_) {
        write_logprobs(json, index, choice.logprobs);
      } else {
        json.add(nullptr);
      }
      write_extras(json.set("finish_reason", finish_name(choice.finish)), choice.extras,
                   Place::choice);
      json.end();
    }
    write_usage(json.end(), usage);
    for (const Extra& extra : usage.extras) {
      merge_extra(answer_.extras, extra);
    }
    write_extras(json, answer_.extras, Place::reply);
    json.end();
  }

  std::string opening_;  // the members that every chunk repeats
  bool logprobs_;
  bool stream_usage_;
  Answer answer_;
};

class ChatEncoder final : public Envelope {
 public:
  ChatEncoder(const Request& request, const std::string& model)
      : Envelope(request, model, "chatcmpl-",
                 request.stream ? "chat.completion.chunk" : "chat.completion"),
        begun_(request.choices()) {}

 private:
  void write_choice(JsonWriter& json, const Choice& choice) override {
    json.object("message").set("role", "assistant");
    if (choice.calls.empty() && choice.refusal.empty()) {
      json.set("content", choice.content);
    } else {
      json.set_or_null("content", choice.content);
    }
    json.set_or_null("refusal", choice.refusal);
    if (!choice.reasoning.empty()) {
      json.set("reasoning_content", choice.reasoning);
    }
    if (!choice.calls.empty()) {
      json.array("tool_calls");
      for (std::size_t index = 0; index < choice.calls.size(); ++index) {
        const ToolCall& call = choice.calls[index];
        json.object().set("id", call.id).set("type", "function");
        json.object("function").set("name", call.name).set("arguments", call.arguments).end();
        write_extras(json, choice.call_extras[index], Place::call);
        json.end();
      }
      json.end();
    }
    write_extras(json, choice.extras, Place::message);
    json.end();
  }

  void write_piece(JsonWriter& json, const Event& event) override {
    const auto* text = std::get_if<Text>(&event.content);
    json.object("delta");
    if (!begun_.at(event.choice)) {
      begun_[event.choice] = true;
      json.set("role", "assistant");
      if (text == nullptr || text->channel != Channel::content) {
        json.set("content", "");
      }
    }
    if (text != nullptr) {
      constexpr std::array names{"content", "reasoning_content", "refusal"};
      json.set(names.at(static_cast<std::size_t>(text->channel)), text->text);
    } else if (const auto* piece = std::get_if<CallPiece>(&event.content)) {
      write_call_piece(json.array("tool_calls").object(), *piece);
      write_extras(json, event.extras, Place::call);
      json.end().end();
    }
    write_extras(json, event.extras, Place::message);
    json.end();
  }

  static void write_call_piece(JsonWriter& json, const CallPiece& piece) {
    json.set("index", piece.call);
    if (!piece.id.empty()) {
      json.set("id", piece.id).set("type", "function");
    }
    json.object("function");
    if (!piece.name.empty()) {
      json.set("name", piece.name);
    }
    json.set("arguments", piece.arguments).end();
  }

  static void write_candidate(JsonWriter& json, const Candidate& candidate) {
    json.set("token", candidate.token).set("logprob", finite(candidate.logprob)).array("bytes");
    for (const char byte : candidate.bytes) {
      json.add(static_cast<unsigned char>(byte));
    }
    json.end();
  }

  void write_logprobs(JsonWriter& json, std::size_t /*choice*/, const Logprobs& tokens) override {
    json.object().set("refusal", nullptr).array("content");
    for (const TokenLogprobs& token : tokens) {
      write_candidate(json.object(), token.chosen);
      json.array("top_logprobs");
      for (const Candidate& candidate : token.top) {
        write_candidate(json.object(), candidate);
        json.end();
      }
      json.end().end();
    }
    json.end().end();
  }

  std::vector<bool> begun_;
};

class CompletionEncoder final : public Envelope {
 public:
  CompletionEncoder(const Request& request, const std::string& model)
      : Envelope(request, model, "cmpl-", "text_completion"), offsets_(request.choices()) {}

 private:
  void write_choice(JsonWriter& json, const Choice& choice) override {
    json.set("text", choice.content);
  }

  void write_piece(JsonWriter& json, const Event& event) override {
    const auto* text = std::get_if<Text>(&event.content);
    const bool content = text != nullptr && text->channel == Channel::content;
    json.set("text", content ? std::string_view(text->text) : "");
  }

  void write_logprobs(JsonWriter& json, std::size_t choice, const Logprobs& tokens) override {
    json.object().array("tokens");
    for (const TokenLogprobs& token : tokens) {
      json.add(token.chosen.token);
    }
    json.end().array("token_logprobs");
    for (const TokenLogprobs& token : tokens) {
      json.add(finite(token.chosen.logprob));
    }
    json.end().array("top_logprobs");
    for (const TokenLogprobs& token : tokens) {
      write_alternatives(json, token);
    }
    json.end().array("text_offset");
    for (const TokenLogprobs& token : tokens) {
      json.add(offsets_.at(choice));
      offsets_[choice] += std::ranges::count_if(token.chosen.bytes, starts_character);
    }
    json.end().end();
  }

  static void write_alternatives(JsonWriter& json, const TokenLogprobs& token) {
    std::unordered_set<std::string_view> written;
    const auto write = [&](const Candidate& candidate) {
      if (written.insert(candidate.token).second) {
        json.set(candidate.token, finite(candidate.logprob));
      }
    };
    json.object();
    std::ranges::for_each(token.top, write);
    write(token.chosen);
    json.end();
  }

  static bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

  std::vector<std::int64_t> offsets_;  // characters so far in each choice
};

}  // namespace

std::unique_ptr<Encoder> chat_encoder(const Request& request, const std::string& model) {
  return std::make_unique<ChatEncoder>(request, model);
}

std::unique_ptr<Encoder> completion_encoder(const Request& request, const std::string& model) {
  return std::make_unique<CompletionEncoder>(request, model);
}

std::string error_body(const Error& error) {
  std::string body;
  JsonWriter json(body);
  json.object().object("error").set("message", error.what());
  json.set("type", error_type(error.status, "server_error"));
  json.set_or_null("param", error.param).set("code", error.code).end().end();
  return body;
}

std::string model_list(const std::vector<Model>& models, std::int64_t created) {
  std::string body;
  JsonWriter json(body);
  json.object().set("object", "list").array("data");
  for (const Model& model : models) {
    json.object().set("id", model.name).set("object", "model");
    json.set("created", created).set("owned_by", "headgate");
    // Clients look under either name.
    json.set("context_length", model.context).set("max_model_len", model.context).end();
  }
  json.end().end();
  return body;
}

}  // namespace headgate::api::openai
