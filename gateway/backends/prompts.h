// Turns a request's input into the tokens that our own engines take.
#pragma once

#include <vector>

#include "gateway/api/request.h"
#include "gateway/text/codec.h"

namespace headgate::backends {

// One prompt for a conversation, else one for each raw prompt; none is empty. Throws api::Error.
std::vector<text::Prompt> encode_prompts(const api::Request& request, const text::Codec& codec);

// The fewest tokens that the longest prompt can have, were each as long as the vocabulary's
// longest. It costs no tokenizing, so a prompt far past the context can be refused at once.
std::int64_t fewest_tokens(const api::Request& request, const text::Codec& codec);

}  // namespace headgate::backends
