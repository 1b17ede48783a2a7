// Gated DeltaNet, in F32. A slot is [value heads][key_size][value_size], then the convolution's
// past inputs, [taps − 1][channels], oldest first.
#pragma once

#include "engines/common/cuda/step.h"

namespace headgate::engine::cuda {

void plan_delta_net(Arena& scratch, const StepLimits& limits);
void run_delta_net(Workspace workspace, const Step& step, const DeltaNet& operation);

}  // namespace headgate::engine::cuda
