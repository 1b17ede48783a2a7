// Tensors of F32, F16 or BF16.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engines/common/checkpoint/stored_model.h"
#include "engines/common/checkpoint/tensor.h"

namespace headgate::engine {

// Refuses a tensor of any other type.
Layout plain_layout(const Tensor& tensor);

// `tensor` is [rows, columns].
StoredMatrix plain_matrix(const Tensor& tensor);

std::vector<float> read_floats(const Tensor& tensor);

// Converts out.size() numbers of a plain type.
void widen(Codes type, const std::uint8_t* in, std::span<float> out);

}  // namespace headgate::engine
