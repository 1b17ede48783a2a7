// Unpacks the quantised matrices of safetensors files. module.h finds and checks their parts.
#pragma once

#include <optional>

#include "engines/common/checkpoint/quantization.h"
#include "engines/common/checkpoint/stored_model.h"
#include "engines/common/checkpoint/tensor.h"

namespace headgate::engine {

// The tensors of one matrix with N rows, K columns and G groups a row. An I32 holds P = 32 / bits
// codes or zero points, the first in its lowest bits.
//
//            codes                       scales               zeros
//   rows     [N, K / P] I32, or bytes    [N / scale_rows, G]  [N / P, G] I32, or I8 like the scales
//   gptq     [K / P, N] I32              [G, N]               [G, N / P] I32
//   awq      [K, N / P] I32              [G, N]               [G, N / P] I32
struct PackedParts {
  Quantization::Packing packing = Quantization::Packing::rows;
  Tensor codes;
  Tensor scales;
  int scale_rows = 1;  // that share a scale
  std::optional<Tensor> zeros;
  bool zeros_less_one = false;
  std::optional<Tensor> groups;  // [K] I32: each column's group
  std::optional<Tensor> factor;  // NVFP4: one number for the whole matrix
  bool factor_divides = false;
};

// NVFP4's values, doubled to make them whole; the sources halve their factor.
inline constexpr std::array<std::int8_t, 16> fp4_table = {0, 1,  2,  3,  4,  6,  8,  12,
                                                          0, -1, -2, -3, -4, -6, -8, -12};

// Of codes that are packed in I32.
Shape word_shape(Quantization::Packing packing, int rows, int columns, int bits);

StoredMatrix packed_matrix(const MatrixShape& shape, const PackedParts& parts);

}  // namespace headgate::engine
