// GGUF's tensor types, and how each one's blocks unpack into a layout.
#pragma once

#include <cstdint>
#include <optional>

#include "engines/common/checkpoint/stored_model.h"
#include "engines/common/checkpoint/tensor.h"

namespace headgate::engine {

// Knows more types than load, so that those can be refused by name.
std::optional<ElementType> gguf_type(std::uint32_t id);

// `tensor` is [rows, columns].
StoredMatrix gguf_matrix(const Tensor& tensor);

}  // namespace headgate::engine
