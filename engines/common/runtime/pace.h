// How long an engine's steps take, by their shape, as learnt from the steps so far.
#pragma once

#include <chrono>

#include "engines/protocol/cost_fit.h"

namespace headgate::engine {

using Seconds = std::chrono::duration<double>;

struct StepShape {
  int streams = 0;
  int drafts = 0;  // verified, of all streams together
  int depth = 0;   // of the drafts made
  int prefill_tokens = 0;
  double context = 0;  // cached tokens that are read
  double pairs = 0;    // of a row and a token that it attends to

  void add_stream(int position, int verified_drafts);
  void add_chunk(int position, int count);
};

// The costs of a step, a row, a stream, a token of context and a pair.
using StepFit = CostFit<5>;

class Pace {
 public:
  // From a stream's step and a chunk's time for each token, both near position 0.
  Pace(Seconds decode_step, Seconds prefill_token, bool on_card);

  bool on_card() const { return on_card_; }
  Seconds time(const StepShape& shape) const;
  void learn(Seconds elapsed, const StepShape& shape);

  // Of one stream, alone and with a short context.
  Seconds decode_step() const;
  // Of one step that has nothing else.
  Seconds prefill_time(int position, int count) const;

 private:
  // Reading weights hides behind a chunk's arithmetic, so no one sum fits steps of both kinds.
  StepFit decode_;
  StepFit prefill_;
  bool on_card_;
};

}  // namespace headgate::engine
