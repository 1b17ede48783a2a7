// Finds the tokens that are matched by their spelling, before any text is cut into words.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gateway/text/marked_text.h"
#include "gateway/text/tokenizer/description.h"

namespace headgate::text {

// The least trusted origin whose text can spell the token. A special token belongs to the
// template. Markup that is not special, such as <think> or [TOOL_CALLS], also shows in answers, and
// must become the same token when a client sends the answer back. The rest are ordinary words.
Origin least_origin(const AddedToken& token);

class AddedTokens {
 public:
  struct Match {
    std::size_t begin;
    std::size_t end;
    Token token;
  };

  // Throws TokenizerError.
  explicit AddedTokens(std::vector<AddedToken> tokens);

  bool empty() const { return tokens_.empty(); }

  // The leftmost and then longest match from `from` on, with any white space that it swallows.
  std::optional<Match> find(const MarkedText& text, std::size_t from) const;

 private:
  std::size_t next_candidate(std::string_view bytes, std::size_t from) const;
  const AddedToken* longest_at(const MarkedText& text, std::size_t begin) const;

  std::vector<AddedToken> tokens_;  // sorted, so those with a common start are neighbours
  std::string first_bytes_;         // each once; most vocabularies have just "<"
  std::array<bool, 256> starts_token_{};
  Origin least_origin_ = Origin::author;  // over all tokens
};

}  // namespace headgate::text
