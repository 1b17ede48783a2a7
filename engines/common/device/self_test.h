// What an engine does before it trusts a device that its makers may never have seen.
#pragma once

#include "engines/common/device/device.h"
#include "engines/common/model/weights.h"

namespace headgate::engine {

// Compares the kernels that this model needs with the reference, in a second or two. Throws, naming
// the kernel, on a mismatch. Replaces the device's reservation.
void self_test(Device& device, const ModelWeights& weights);

}  // namespace headgate::engine
