// Tokens to their bytes and back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engines/protocol/messages.h"

namespace headgate::text {

inline constexpr Token no_token = -1;
inline constexpr Token max_vocabulary = 1 << 22;

class Vocabulary {
 public:
  // Room for `capacity` calls of `index`.
  explicit Vocabulary(std::size_t capacity = 0);

  // Gives bytes to a token that has none.
  void define(Token token, std::string_view bytes);

  // Lets `find` return a defined token.
  void index(Token token);

  // `no_token` if no indexed token has these bytes.
  Token find(std::string_view key) const;

  // Empty for a number that is no token.
  std::string_view bytes(Token token) const {
    if (token < 0 || token >= size()) {
      return {};
    }
    return {storage_.data() + extents_[token].offset, extents_[token].size};
  }

  Token size() const { return static_cast<Token>(extents_.size()); }

 private:
  struct Extent {
    std::uint32_t offset = 0;
    std::uint32_t size = 0;
  };
  // Most words are short enough to be compared here, without a visit to their bytes.
  struct Slot {
    std::uint64_t head = 0;  // the first 8 bytes
    std::uint32_t size = 0;
    Token token = no_token;
  };

  std::string storage_;
  std::vector<Extent> extents_;
  std::vector<Slot> slots_;  // open addressing; at most half full
};

}  // namespace headgate::text
