#include "gateway/text/tokenizer/vocabulary.h"

#include <xxhash.h>

#include <bit>

namespace headgate::text {
namespace {

std::uint64_t head_of(std::string_view key) {
  std::uint64_t head = 0;
  for (const unsigned char byte : key.substr(0, sizeof head)) {
    head = head << 8 | byte;
  }
  return head;
}

}  // namespace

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
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = XXH3_64bits(key.data(), key.size()) & mask;
  while (slots_[slot].token != no_token) {
    slot = (slot + 1) & mask;
  }
  slots_[slot] = {head_of(key), static_cast<std::uint32_t>(key.size()), token};
}

Token Vocabulary::find(std::string_view key) const {
  const std::uint64_t wanted = head_of(key);
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t slot = XXH3_64bits(key.data(), key.size()) & mask;; slot = (slot + 1) & mask) {
    const auto [head, size, token] = slots_[slot];
    if (token == no_token ||
        (head == wanted && size == key.size() && (size <= sizeof head || bytes(token) == key))) {
      return token;
    }
  }
}

}  // namespace headgate::text
