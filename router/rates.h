// How fast one engine works. It starts from the engine's own measurement, and follows what is
// observed closely enough to adapt within a few requests.
#pragma once

#include "router/router.h"

namespace headgate::router {

class Rates {
 public:
  // In tokens a second. A rate that was not measured is 0.
  explicit Rates(double prefill_rate = 0, double decode_rate = 0);

  Seconds prefill(double tokens) const { return prefill_time_ * (tokens / prefill_tokens_); }
  // The time between a stream's tokens while `streams` are decoding.
  Seconds per_token(double streams) const { return alone_ + per_stream_ * (streams - 1); }
  // What one more stream adds to that.
  Seconds per_stream() const { return per_stream_; }

  void learn_prefill(double tokens, Seconds time);
  void learn_per_token(double streams, Seconds observed);

 private:
  // Decaying sums, so that a long prompt counts for more than a short one.
  double prefill_tokens_;
  Seconds prefill_time_;
  Seconds alone_;
  Seconds per_stream_;
};

}  // namespace headgate::router
