// Turns an engine's tokens for one choice into Events. The events do not depend on how many tokens
// come at a time, and tokens after a stop string count for nothing.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engines/protocol/messages.h"
#include "gateway/api/event.h"
#include "gateway/text/output_stream.h"

namespace headgate::backends {

class ChoiceDecoder {
 public:
  // The codec must outlive the decoder.
  ChoiceDecoder(const text::Codec& codec, std::size_t choice, std::vector<std::string> stops)
      : codec_(&codec), choice_(choice), stream_(codec, std::move(stops)) {}

  std::vector<api::Event> push(const protocol::Output& output);

  bool finished() const { return finished_; }
  std::int64_t tokens() const { return tokens_; }

 private:
  api::Candidate candidate(Token token, float logprob) const;
  api::TokenLogprobs logprobs(Token token, const protocol::Logprobs& values) const;

  const text::Codec* codec_;
  std::size_t choice_;
  text::OutputStream stream_;
  std::int64_t tokens_ = 0;
  bool finished_ = false;
};

}  // namespace headgate::backends
