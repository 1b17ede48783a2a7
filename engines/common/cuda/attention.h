// Flash attention over pages. A page is [kv heads][keys, values][32 tokens][head_size].
#pragma once

#include "engines/common/cuda/step.h"

namespace headgate::engine::cuda {

void plan_attention(Arena& scratch, const StepLimits& limits, int multiprocessors);
void run_attention(Workspace workspace, const Step& step, const Attention& operation);

}  // namespace headgate::engine::cuda
