// A tokenizer.json small enough to reason about: byte b is the token b.
#pragma once

#include <string>

#include "engines/protocol/messages.h"

namespace headgate::text {

namespace small {
inline constexpr Token ab = 256;
inline constexpr Token abc = 257;
inline constexpr Token aa = 258;
inline constexpr Token start = 260;  // <s>, special; a raw prompt starts with it
inline constexpr Token end = 261;    // </s>, special
inline constexpr Token think = 262;  // <think>
}  // namespace small

// With NFC, a Split pattern of Qwen's kind, and added tokens with every flag.
std::string small_tokenizer_json();

}  // namespace headgate::text
