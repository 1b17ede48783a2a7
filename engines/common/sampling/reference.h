// The slow definition of a draw.
#pragma once

#include <span>

#include "engines/common/device/operations.h"

namespace headgate::engine {

Drawn draw_by_sorting(std::span<const float> logits, const Draw& draw);

}  // namespace headgate::engine
