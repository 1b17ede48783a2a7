#include "router/rates.h"

#include <algorithm>
#include <cmath>

namespace headgate::router {
namespace {

constexpr double learning_rate = 0.4;
constexpr double full_sample_tokens = 512;  // a shorter prefill displaces less of the past
constexpr double seed_tokens = 128;         // the weight of the engine's own measurement
constexpr double first_per_stream = 0.1;    // as a share of a lone stream's time
constexpr Seconds least{1e-7};

Seconds time_per_token(double rate, double otherwise) {
  return Seconds(1 / (std::isfinite(rate) && rate > 0 ? rate : otherwise));
}

}  // namespace

Rates::Rates(double prefill_rate, double decode_rate)
    : prefill_tokens_(seed_tokens),
      prefill_time_(seed_tokens * time_per_token(prefill_rate, 1000)),
      alone_(time_per_token(decode_rate, 30)),
      per_stream_(alone_ * first_per_stream) {}

void Rates::learn_prefill(double tokens, Seconds time) {
  const double kept = 1 - learning_rate * std::min(1.0, tokens / full_sample_tokens);
  prefill_tokens_ = kept * prefill_tokens_ + tokens;
  prefill_time_ = kept * prefill_time_ + time;
}

void Rates::learn_per_token(double streams, Seconds observed) {
  // Each term takes the error in proportion to its share of the prediction. One stall is capped.
  const Seconds predicted = per_token(streams);
  const double step = learning_rate * (std::min(observed / predicted, 4.0) - 1);
  const double share = alone_ / predicted;
  alone_ = std::max(least, alone_ * (1 + step * share));
  per_stream_ = std::max(least, per_stream_ * (1 + step * (1 - share)));
}

}  // namespace headgate::router
