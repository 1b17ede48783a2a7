// The other direction: a Request for an OpenAI-compatible server, and Events from its stream.
//
// The body is written from the Request alone, so a client's unknown fields never reach a provider.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gateway/api/error.h"
#include "gateway/api/event.h"
#include "gateway/api/request.h"

namespace headgate::api {
class Field;
}

namespace headgate::api::openai {

// Whether another model could serve it. Token ids mean nothing to another tokenizer.
bool is_portable(const Request& request);

// Always asks for a stream, with usage.
class UpstreamRequest {
 public:
  // `request` must be portable. `url` decides the name that the output limit goes by.
  UpstreamRequest(const Request& request, std::string_view model, std::string_view url);

  std::string_view path() const { return path_; }

  // All that will be sent, but for the output limit.
  const std::string& content() const { return content_; }

  std::string body(std::int32_t max_tokens) const;

 private:
  std::string_view path_;
  std::string_view limit_name_;
  std::string content_;
};

// The error in a body of any of the shapes that servers use.
Error upstream_error(int status, std::string body);

class UpstreamDecoder {
 public:
  explicit UpstreamDecoder(std::size_t choices) : choices_(choices) {}

  // Takes the data of one server-sent event. Throws Error for an error or a malformed chunk.
  std::vector<Event> decode(std::string data);

  // Whether every choice has finished.
  bool complete() const;

  // The server's own count, if it has given one since its last output.
  const std::optional<Usage>& usage() const { return usage_; }

 private:
  struct Call {
    std::int64_t index = 0;  // the server's, which may repeat
    std::string id;
    bool named = false;
  };

  struct ChoiceState {
    std::vector<Call> calls;
    bool finished = false;
  };

  void read_choice(const Field& choice, std::vector<Event>& events);
  static CallPiece read_call(const Field& piece, std::vector<Call>& calls);

  std::vector<ChoiceState> choices_;
  std::optional<Usage> usage_;
};

}  // namespace headgate::api::openai
