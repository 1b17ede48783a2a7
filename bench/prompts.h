// Prompts of a given number of tokens for a tokenizer that is known only by its counts. Each is a
// fresh shuffle of common words, so no two share a prefix worth caching.
#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <string>

namespace headgate::bench {

class Prompts {
 public:
  using Counter = std::function<std::int64_t(const std::string& prompt)>;

  Prompts(Counter count, std::uint64_t seed);  // calls `count` twice, on short prompts

  std::string make(std::int64_t tokens);

  // The tokens of `text` when it follows one of these prompts. Calls `count` once.
  std::int64_t count_continuation(const std::string& text) const;

 private:
  std::string words(std::int64_t count);

  Counter count_;
  std::mt19937_64 random_;
  std::int64_t ending_tokens_;  // with whatever the server adds to every prompt
  double tokens_per_word_ = 1;
};

}  // namespace headgate::bench
