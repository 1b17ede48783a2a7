// tp-general spends its device on throughput: wide batches, with large chunks of prompts in them.
#pragma once

#include "engines/common/runtime/policy.h"

namespace headgate::engine {

const Policy& tp_general_policy();

}  // namespace headgate::engine
