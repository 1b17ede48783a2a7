// The shapes of real models, for benchmarks and tests that have no checkpoint.
#pragma once

#include <map>
#include <string>

#include "engines/common/model/spec.h"

namespace headgate::engine {

std::map<std::string, ModelSpec> real_shapes();

}  // namespace headgate::engine
