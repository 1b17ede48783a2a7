#include "engines/common/sampling/penalties.h"

#include <utility>

namespace headgate::engine {

Penalties::Penalties(const protocol::Sampling& sampling, std::span<const Token> prompt)
    : presence_(sampling.presence_penalty),
      frequency_(sampling.frequency_penalty),
      repetition_(sampling.repetition_penalty) {
  for (const auto& [token, bias] : sampling.logit_bias) {
    const std::size_t index = entry_for(token).index;
    adjustments_[index].bias = bias;
  }
  for (const Token token : prompt.first(repetition_ == 1 ? 0 : prompt.size())) {
    const std::size_t index = entry_for(token).index;
    adjustments_[index].penalty = repetition_;
  }
}

void Penalties::add_output(Token token) {
  if (presence_ == 0 && frequency_ == 0 && repetition_ == 1) {
    return;
  }
  Entry& entry = entry_for(token);
  Adjustment& adjustment = adjustments_[entry.index];
  adjustment.penalty = repetition_;
  adjustment.bias -= frequency_ + (std::exchange(entry.in_output, true) ? 0 : presence_);
}

Penalties::Entry& Penalties::entry_for(Token token) {
  const auto [place, is_new] = entries_.try_emplace(token, Entry{adjustments_.size()});
  if (is_new) {
    adjustments_.push_back({token});
  }
  return place->second;
}

}  // namespace headgate::engine
