// Turns a request's penalties and biases, and its tokens so far, into adjustments of the logits.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "engines/common/device/operations.h"

namespace headgate::engine {

class Penalties {
 public:
  Penalties(const protocol::Sampling& sampling, std::span<const Token> prompt);

  void add_output(Token token);

  std::span<const Adjustment> adjustments() const { return adjustments_; }

 private:
  struct Entry {
    std::size_t index = 0;
    bool in_output = false;
  };

  Entry& entry_for(Token token);

  float presence_;
  float frequency_;
  float repetition_;
  std::unordered_map<Token, Entry> entries_;
  std::vector<Adjustment> adjustments_;
};

}  // namespace headgate::engine
