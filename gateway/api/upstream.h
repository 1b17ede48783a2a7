// The other direction: a Request for another program's server, and Events from its reply.
//
// A client that speaks the server's own API has its body forwarded with edits, so that fields
// which we do not know pass through, and those of the reply come back. Any other Request is written
// from the model. Either way the model and the output limit are ours to set.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gateway/api/error.h"
#include "gateway/api/event.h"
#include "gateway/api/request.h"
#include "gateway/http/message.h"

namespace headgate::api {

// `anthropic` speaks Messages. The rest speak Chat Completions and Completions.
enum class Flavour : std::uint8_t {
  other,
  openai,
  deepseek,
  vllm,
  sglang,
  llama_cpp,
  ollama,
  ninfer,
  anthropic,
};

// Of an OpenAI-compatible cloud, by its host: `openai`, `deepseek` or `other`.
Flavour cloud_flavour(std::string_view url);

struct Upstream {
  Flavour flavour = Flavour::other;
  std::string model;
  bool paid = false;  // then nothing is sent that it is known to bill beyond the price of tokens
};

// Why that server cannot give what the request asks, as a 400; nothing if it can. Whether it
// accepts images is for the caller to know.
std::optional<Error> obstacle(const Request& request, const Upstream& upstream);

// Always asks for a stream, with usage.
class UpstreamRequest {
 public:
  // Throws the request's obstacle, if it has one.
  UpstreamRequest(const Request& request, const Upstream& upstream);

  // Below a base URL that ends in /v1.
  std::string_view path() const { return path_; }

  // Content-Type, Accept, those of the API, and `key`, unless it is empty, where the API wants it.
  http::Headers headers(std::string_view key) const;

  // A JSON object of all that will be sent, but for the output limit and the thinking budget.
  const std::string& content() const { return content_; }

  // Whether it asks a paid server to cache the prompt.
  bool asks_for_cache() const { return asks_for_cache_; }

  // Without a limit the server's own applies. Anthropic has none, so it must be given one.
  std::string body(std::optional<std::int32_t> max_tokens) &&;
  std::string body(std::optional<std::int32_t> max_tokens) const& {
    return UpstreamRequest(*this).body(max_tokens);
  }

 private:
  Flavour flavour_;
  std::string_view path_;
  std::string_view limit_name_;
  http::Headers headers_;
  std::string content_;
  bool asks_for_cache_ = false;
  std::optional<std::int32_t> thinking_budget_;  // Anthropic's, which must be below the limit
  std::size_t thinking_begin_ = 0;  // of the member that lacks it, the last of content_
};

// Reads one reply. A malformed one, or an error inside it, throws an Error that is `relayed`: a
// 400 if it blames the request, as an overflow does, or else a 502.
class UpstreamDecoder {
 public:
  virtual ~UpstreamDecoder() = default;

  // Takes the data of one server-sent event, `[DONE]` included, and appends to `events`.
  virtual void decode(std::string data, std::vector<Event>& events) = 0;

  // Takes the body of a 200 that is not a stream.
  virtual void decode_whole(std::string body, std::vector<Event>& events) = 0;

  // Whether every choice has finished. The usage may still follow.
  virtual bool complete() const = 0;

  // Whether the server has said that nothing follows.
  bool closed() const { return closed_; }

  // The server's own count, if it has given one since its last output.
  const std::optional<Usage>& usage() const { return usage_; }

  // Its counts of the prompt, if it gives them ahead of the answer. The rest is not final.
  virtual const Usage* prompt_usage() const { return nullptr; }

 protected:
  bool closed_ = false;
  std::optional<Usage> usage_;
};

// Keeps no reference to `request`.
std::unique_ptr<UpstreamDecoder> upstream_decoder(const Request& request, Flavour flavour);

// The `relayed` error in a body of any of the shapes that servers use. A context overflow, in any
// server's words, has the status 400 and `overflow`.
Error upstream_error(int status, std::string body);

}  // namespace headgate::api
