// Quantisation at load, to symmetric_layout(bits). It rounds to nearest and needs no calibration.
#pragma once

#include <memory>
#include <string>

#include "engines/common/weights/source.h"

namespace headgate::engine {

// `plain` has a plain layout; `bits` is 4 or 8. Reading throws if a weight
// is not finite, and calls the matrix `name`.
std::unique_ptr<WeightSource> quantized(std::unique_ptr<WeightSource> plain, int bits,
                                        std::string name);

}  // namespace headgate::engine
