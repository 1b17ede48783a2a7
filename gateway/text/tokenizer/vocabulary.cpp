#include "gateway/text/tokenizer/vocabulary.h"

#include <xxhash.h>

#include <bit>

namespace headgate::text {

Vocabulary::Vocabulary(std::size_t capacity) : slots_(std::bit_ceil(2 * capacity + 1)) {}

void Vocabulary::define(Token token, std::string_view bytes) {
  if (token >= size()) {
    extents_.resize(token + 1);
  }
  extents_[token] = {static_cast<std::uint32_t>(storage_.size()),
                     static_cast<std::uint32_t>(bytes.size())};
  storage_ += bytes;
}

void Vocabulary::index(Token token) {
  const std::string_view key = bytes(token);
  const std::uint64_t hash = XXH3_64bits(key.data(), key.size());
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = hash & mask;
  while (slots_[slot].token != no_token) {
    slot = (slot + 1) & mask;
  }
  slots_[slot] = {static_cast<std::uint32_t>(hash >> 32), token};
}

Token Vocabulary::find(std::string_view bytes) const {
  const std::uint64_t hash = XXH3_64bits(bytes.data(), bytes.size());
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t slot = hash & mask;; slot = (slot + 1) & mask) {
    const auto [fingerprint, token] = slots_[slot];
    if (token == no_token || (fingerprint == hash >> 32 && this->bytes(token) == bytes)) {
      return token;
    }
  }
}

}  // namespace headgate::text
