// The slow definition of every operation: scalar code with sums in double precision. A row's result
// never depends on what else is in its batch, so tests of caches and schedulers can demand equal
// tokens.
#pragma once

#include <memory>

#include "engines/common/device/device.h"

namespace headgate::engine {

std::unique_ptr<Device> open_reference_device();

}  // namespace headgate::engine
