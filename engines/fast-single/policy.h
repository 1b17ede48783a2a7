// fast-single spends a device on a few streams, and slows none of them much for a newcomer.
#pragma once

#include "engines/common/runtime/policy.h"

namespace headgate::engine {

const Policy& fast_single_policy();

}  // namespace headgate::engine
