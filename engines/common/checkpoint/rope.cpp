#include "engines/common/checkpoint/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engines/common/checkpoint/config.h"

namespace headgate::engine {
namespace {

constexpr double turn = 2 * std::numbers::pi;

double ramp(double value, double low, double high) {
  return std::clamp((value - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
}

double yarn_share(const Rope& rope, int size, int pair) {
  const auto pair_that_turns = [&](double turns) {
    return size * std::log(rope.original_context / (turns * turn)) / (2 * std::log(rope.theta));
  };
  double low = pair_that_turns(rope.fast_turns);
  double high = pair_that_turns(rope.slow_turns);
  if (rope.truncate) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  return ramp(pair, std::max(low, 0.0), std::min(high, size - 1.0));
}

// How far, from 0 to 1, a pair moves from its own frequency to the one slowed by the factor.
double slowed_share(const Rope& rope, int size, int pair, double frequency) {
  switch (rope.scaling) {
    case Rope::Scaling::linear:
      return 1;
    case Rope::Scaling::llama3:
      return 1 - ramp(rope.original_context * frequency / turn, rope.slow_turns, rope.fast_turns);
    case Rope::Scaling::yarn:
      return yarn_share(rope, size, pair);
    default:
      return 0;
  }
}

}  // namespace

double yarn_scale(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
}

void apply_rope(const Rope& rope, ModelSpec& spec) {
  const int size = spec.attention.rotary_size;
  spec.rope_frequencies = rope_frequencies(size, rope.theta);
  for (int pair = 0; pair < size / 2; ++pair) {
    const float frequency = spec.rope_frequencies[pair];
    const double share = slowed_share(rope, size, pair, frequency);
    spec.rope_frequencies[pair] = static_cast<float>(frequency * (1 - share + share / rope.factor));
  }
  if (rope.scaling == Rope::Scaling::yarn) {
    spec.rope_scale =
        static_cast<float>(rope.attention_factor.value_or(yarn_scale(rope.factor, 1)));
    spec.context = static_cast<int>(
        std::clamp<double>(rope.original_context * rope.factor, spec.context, max_context));
  }
}

}  // namespace headgate::engine
