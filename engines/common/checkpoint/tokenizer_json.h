// Writes a byte-level BPE tokenizer in the format of tokenizer.json.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engines/protocol/messages.h"

namespace headgate::engine {

struct BpeTokenizer {
  enum class Kind : std::uint8_t { merged, added, control };

  struct Entry {
    std::string_view text;  // if merged, with a printable character for each byte
    Kind kind = Kind::merged;
  };

  std::vector<Entry> tokens;             // by number; their texts differ
  std::vector<std::string_view> merges;  // "left right"
  std::string_view pattern;              // that matches a word; empty for GPT-2's
  bool split_digits = false;             // before the pattern
  bool nfc = false;
  bool ignore_merges = false;  // a word that is a token is taken whole
  std::optional<Token> first;  // these two frame a text that is encoded with special tokens
  std::optional<Token> last;
};

std::string tokenizer_json(const BpeTokenizer& tokenizer);

}  // namespace headgate::engine
