// What upstream.h is made of: a writer and a decoder for each of the two APIs that servers speak.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "gateway/api/extras.h"
#include "gateway/api/json.h"
#include "gateway/api/json_writer.h"
#include "gateway/api/upstream.h"

namespace headgate::api {

// The client's own body if it is written in that API, or else absent.
Field source_in(const Request& request, Api api);

// The same, for any API of that server.
Field forwarded_body(const Request& request, Flavour flavour);

// Whether a member of the client's body stays behind, whatever the API.
bool is_withheld(std::string_view key, const Upstream& upstream);

// Copies such a member into an open object, but for what stays behind.
void forward_member(JsonWriter& json, const Field& member, const Upstream& upstream);

inline std::string_view effort_name(Effort effort) {
  return effort_names.at(static_cast<std::size_t>(effort));
}

// What the request asks for that the server cannot give, such as "a forced tool call".
using Lack = std::optional<std::string_view>;

// Calls `text` and `image` for the message's parts, in order. No text is empty.
void for_each_part(const Message& message, const auto& text, const auto& image) {
  std::size_t done = 0;
  const auto text_until = [&](std::size_t end) {
    if (end > done) {
      text(std::string_view(message.content).substr(done, end - done));
    }
    done = end;
  };
  for (const Image& part : message.images) {
    text_until(part.offset);
    image(part);
  }
  text_until(message.content.size());
}

// Calls `write` for each tool that may be called.
void for_each_allowed_tool(const Conversation& conversation,
                           const std::function<void(const boost::json::value& tool)>& write);

// Parses each piece of a reply, and turns its faults and the errors in it into relayed Errors.
class CheckedDecoder : public UpstreamDecoder {
 public:
  void decode(std::string data, std::vector<Event>& events) final;
  void decode_whole(std::string body, std::vector<Event>& events) final;

 protected:
  // It `relays` to a client of the server's own API.
  explicit CheckedDecoder(bool relays) : relays_(relays) {}

  void collect(Extras& extras, Extra::Place place, const Field& object, Keys known) const {
    if (relays_) {
      collect_extras(extras, place, object, known);
    }
  }

  const bool relays_;

 private:
  virtual void read_event(const Field& event, std::vector<Event>& events) = 0;
  virtual void read_whole(const Field& reply, std::vector<Event>& events) = 0;

  void read(std::string text, bool whole, std::vector<Event>& events);
};

// `status` is 200 for an error inside a reply that began well.
Error read_upstream_error(int status, const Field& body);

namespace openai {

Lack lack(const Request& request, const Upstream& upstream);
void write_request(JsonWriter& json, const Request& request, const Upstream& upstream);
void write_messages(JsonWriter& json, const Request& request, Flavour flavour);
std::unique_ptr<UpstreamDecoder> decoder(const Request& request);

}  // namespace openai

namespace anthropic {

// Anthropic takes no smaller budget, nor one that is not below the output limit.
inline constexpr std::int32_t least_thinking_budget = 1024;

Lack lack(const Request& request, const Upstream& upstream);

// If the request is to have a budget for thinking, returns it and writes what is void without one.
// The last member is `thinking`, which still lacks the budget.
std::optional<std::int32_t> write_budgeted_thinking(JsonWriter& json, const Request& request,
                                                    const Upstream& upstream);

// The rest.
void write_request(JsonWriter& json, const Request& request, const Upstream& upstream);
void write_messages(JsonWriter& json, const Request& request);

// Those of a client's `anthropic-beta` that may travel.
std::string allowed_betas(std::string_view betas, bool paid);

std::unique_ptr<UpstreamDecoder> decoder(const Request& request);

}  // namespace anthropic
}  // namespace headgate::api
