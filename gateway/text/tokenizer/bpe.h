// Byte-pair encoding of one word: of all adjacent pairs, the one whose merge comes first in the
// list is merged, the leftmost among equals, until none can be.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "gateway/text/tokenizer/description.h"

namespace headgate::text {

// Thread-safe. The vocabulary must outlive it.
class Bpe {
 public:
  // Words never yield the `reserved` tokens.
  Bpe(const Vocabulary& vocabulary, std::vector<Merge> merges, bool ignore_merges,
      std::span<const Token> reserved);

  // Appends the word's tokens. A byte that has no token is left out, as `tokenizers` leaves it.
  void encode(std::string_view word, std::vector<Token>& tokens) const;

 private:
  using Rank = std::uint32_t;  // a merge's place in the list
  static constexpr Rank no_rank = std::numeric_limits<Rank>::max();

  struct Slot {
    Token left = no_token;
    Token right = no_token;
    Rank rank = no_rank;
  };

  // Whether the word that a token spells encodes to that token; learnt on first use.
  enum class Whole : std::uint8_t { unknown, yes, no };

  // The pair's slot, or the empty one where it would go.
  std::size_t slot_of(Token left, Token right) const;
  Rank rank_of(Token left, Token right) const;
  void merge_short(std::string_view word, std::vector<Token>& tokens) const;

  class LongWord;

  const Vocabulary& vocabulary_;
  std::vector<Merge> merges_;
  std::vector<Slot> slots_;         // open addressing; at most half full
  std::vector<bool> maybe_merges_;  // by a pair's hash: most pairs have no merge, and stop here
  std::array<Token, 256> byte_tokens_{};
  std::vector<Rank> byte_pair_ranks_;  // [256, 256]: most look-ups, in a table that stays cached
  mutable std::vector<std::atomic<Whole>> whole_;
};

}  // namespace headgate::text
