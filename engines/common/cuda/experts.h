// A mixture of experts. The card chooses each row's experts and sorts the choices by expert, so
// that each of the three products is one launch and an expert's weights are read once for a group
// of rows.
#pragma once

#include "engines/common/cuda/runtime.h"

namespace headgate::engine::cuda {

void plan_experts(Arena& scratch, const StepLimits& limits, int multiprocessors);
void run_experts(Workspace workspace, const Experts& operation);

}  // namespace headgate::engine::cuda
