// A stack of matrices on the card. Loading packs and uploads a few strips at a time, on every core.
#pragma once

#include "engines/common/cuda/runtime.h"
#include "engines/common/cuda/tiles.h"

namespace headgate::engine::cuda {

// The most that one matrix of a stack takes.
std::size_t matrix_bytes(const MatrixShape& shape);

std::unique_ptr<Matrix> load_matrix(const Stream& stream,
                                    std::span<const WeightSource* const> stack);

// `matrix` comes from load_matrix.
const TiledMatrix& tiled(const Matrix& matrix);

}  // namespace headgate::engine::cuda
