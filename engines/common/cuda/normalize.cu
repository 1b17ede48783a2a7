#include "engines/common/cuda/kernel.cuh"
#include "engines/common/cuda/normalize.h"

namespace headgate::engine::cuda {
namespace {

constexpr int max_warps = 32;
constexpr int warp_columns = 4 * warp_lanes;

// A block for each row.
__global__ void __launch_bounds__(max_warps* warp_lanes) normalize_kernel(Normalize operation) {
  const Input& input = operation.input;
  const float* from = row_of(input.values, blockIdx.x, operation.width);
  float* to = row_of(operation.output, blockIdx.x, operation.stride);
  float scale = 1;
  if (input.norm != nullptr) {
    scale = block_inverse_rms(from, operation.width, input.epsilon, shared_memory<float>());
  }
  for (int column = thread_index(); column < operation.width; column += block_threads()) {
    to[column] = input.norm != nullptr ? from[column] * scale * input.norm[column] : from[column];
  }
}

}  // namespace

void run_normalize(const Stream& stream, const Normalize& operation) {
  const int warps = std::clamp(ceil_div(operation.width, warp_columns), 1, max_warps);
  launch(stream, normalize_kernel, dim3(operation.input.rows), warps * warp_lanes,
         warps * sizeof(float), operation);
}

}  // namespace headgate::engine::cuda
