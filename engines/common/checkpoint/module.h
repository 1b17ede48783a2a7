// One matrix of a safetensors checkpoint, in whatever format the tensors under its name show: files
// mix precisions from module to module.
#pragma once

#include <string>

#include "engines/common/checkpoint/quantization.h"
#include "engines/common/checkpoint/stored_model.h"
#include "engines/common/checkpoint/tensor.h"

namespace headgate::engine {

// Takes the module's tensors from the index, and checks them against each other and the settings.
StoredMatrix read_module(TensorIndex& index, const Quantization& quantization,
                         const std::string& name, int rows, int columns);

}  // namespace headgate::engine
