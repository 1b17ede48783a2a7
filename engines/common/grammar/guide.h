// Keeps one output to its grammar and its thinking budget, by saying which tokens may come next.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>

#include "engines/common/arithmetic.h"
#include "engines/protocol/messages.h"

namespace headgate::engine {

// A mask has a bit for each token, which is set if the token may be drawn.
constexpr int mask_words(int token_count) {
  return ceil_div(token_count, 32);
}

// No token of the vocabulary continues the output, or the grammar has too many readings of it.
// The guide stays as it was, so a draft that meets this need not end its request.
struct GuideError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// `fill` and `accept` throw GuideError.
class Guide {
 public:
  static constexpr int max_rewind = 64;

  virtual ~Guide() = default;

  // How many of the next tokens need no mask, whatever they are.
  virtual int free_tokens() const = 0;

  // Some token is always allowed, and a stop token only where the output is complete.
  virtual void fill(std::span<std::uint32_t> mask) = 0;

  // False, and no change, if the token is not allowed.
  virtual bool accept(Token token) = 0;

  // Takes back the last accepted tokens; at most max_rewind of them.
  virtual void rewind(int tokens) = 0;
};

// One engine's vocabulary, arranged for masks. It and its guides are for one thread at a time.
class Guides {
 public:
  Guides(const protocol::Vocabulary& vocabulary, int token_count,
         std::span<const Token> stop_tokens);
  ~Guides();

  // For a request with a grammar or a thinking budget. The guide has accepted the tokens that the
  // request resumes, and may not outlive this object. Throws GuideError, and std::invalid_argument
  // if the grammar is malformed or those tokens break it.
  std::unique_ptr<Guide> start(const protocol::Generate& request);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate::engine
