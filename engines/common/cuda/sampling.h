// Sampling on the card: a block for each row of logits, and no sort. Only the results come back.
#pragma once

#include "engines/common/cuda/runtime.h"

namespace headgate::engine::cuda {

class Sampler {
 public:
  static std::size_t bytes(const StepLimits& limits);
  static void plan(Arena& scratch, const StepLimits& limits);
  Sampler(const Stream& stream, const StepLimits& limits);

  void sample(Workspace workspace, const Sample& operation);

 private:
  StepLimits limits_;
  Mailbox mailbox_;
};

}  // namespace headgate::engine::cuda
