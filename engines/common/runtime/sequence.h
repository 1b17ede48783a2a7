// One request inside an engine.
//
// One rule covers prefill, chunks, decode and resuming: the lease holds the first `computed` of
// `tokens`, a step computes some of the rest, and when none is left the next token is drawn.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "engines/common/cache/prefix_cache.h"
#include "engines/common/sampling/penalties.h"

namespace headgate::engine {

struct Sequence {
  explicit Sequence(protocol::Generate generate);

  int remaining() const { return static_cast<int>(tokens.size()) - computed; }
  int generated() const { return static_cast<int>(tokens.size()) - prompt_length; }
  bool decoding() const { return lease && remaining() == 1 && generated() > 0; }
  std::span<const Token> computed_tokens() const { return std::span(tokens).first(computed); }

  Draw next_draw() const;

  protocol::Generate request;  // its prompt has moved to `tokens`
  std::vector<Token> tokens;
  int prompt_length;
  Penalties penalties;

  std::chrono::steady_clock::time_point due;  // sets the order of service
  std::optional<PrefixCache::Lease> lease;    // none while it waits
  int computed = 0;                           // while it waits, what the cache is expected to hold
  bool started = false;
};

// Why the engine cannot serve this request, if it cannot.
std::optional<std::string> fault_in(const protocol::Generate& request, int token_count,
                                    int context);

}  // namespace headgate::engine
