// The CUDA device. Programs reach it through module.h; tests also link it with the host twin.
#pragma once

#include <memory>

#include "engines/common/device/device.h"

namespace headgate::engine::cuda {

// Throws for a card older than compute capability 8.0, or one that the kernels were not built for.
std::unique_ptr<Device> open_device(int ordinal);

}  // namespace headgate::engine::cuda
