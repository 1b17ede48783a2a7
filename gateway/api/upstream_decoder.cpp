// What the decoders of both APIs share.
#include <fmt/core.h>

#include "gateway/api/upstream_parts.h"

namespace headgate::api {

void CheckedDecoder::decode(std::string data, std::vector<Event>& events) {
  if (data == "[DONE]") {
    closed_ = true;
  } else {
    read(std::move(data), false, events);
  }
}

void CheckedDecoder::decode_whole(std::string body, std::vector<Event>& events) {
  read(std::move(body), true, events);
  closed_ = true;
}

void CheckedDecoder::read(std::string text, bool whole, std::vector<Event>& events) {
  const std::size_t before = events.size();
  try {
    const Document document(std::move(text));
    const Field piece = Field(document).object();
    if (piece["error"] || piece["object"].is("error")) {
      throw read_upstream_error(200, piece);
    }
    if (!whole) {
      read_event(piece, events);
      return;
    }
    read_whole(piece, events);
    if (!complete()) {
      piece.refuse("holds no finished answer");
    }
  } catch (const Error& error) {
    events.resize(before);
    if (error.relayed) {
      throw;
    }
    Error fault(502, "upstream_error", fmt::format("in the server's reply, {}", error.what()));
    fault.relayed = true;
    throw Error(std::move(fault));
  }
}

std::unique_ptr<UpstreamDecoder> upstream_decoder(const Request& request, Flavour flavour) {
  return flavour == Flavour::anthropic ? anthropic::decoder(request) : openai::decoder(request);
}

}  // namespace headgate::api
