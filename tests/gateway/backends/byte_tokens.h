// A tokenizer in which each byte is the token of its own value, and 256 ends the turn.
#pragma once

#include <string>

#include "engines/protocol/messages.h"

namespace headgate::backends {

inline constexpr Token end_of_turn = 256;

inline protocol::TextAssets byte_tokens() {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string vocabulary;
  int next_stand_in = 256;  // byte-level BPE writes each unprintable byte as one of these
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const int letter = printable ? byte : next_stand_in++;
    vocabulary += std::string(byte == 0 ? "" : ",") + "\"\\u0" + digits[letter >> 8] +
                  digits[(letter >> 4) & 15] + digits[letter & 15] + "\":" + std::to_string(byte);
  }
  return {R"({"added_tokens": [{"id": 256, "content": "<end>", "special": true, "lstrip": false,
              "rstrip": false, "single_word": false, "normalized": false}],
              "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
              "decoder": {"type": "ByteLevel"},
              "model": {"type": "BPE", "merges": [], "vocab": {)" +
          vocabulary + "}}}"};
}

}  // namespace headgate::backends
