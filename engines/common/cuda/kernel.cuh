// What every kernel file uses: the launch, a thread's place, and reductions. Blocks are
// one-dimensional and hold whole warps.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "engines/common/cuda/ptx.cuh"
#include "engines/common/cuda/runtime.h"

namespace headgate::engine::cuda {

// A kernel that needs many registers says __launch_bounds__(threads, 1). Without the 1, ptxas
// spills on some architectures to make room for a second block.

// An empty grid does nothing. A step replays a graph only if all its launches are as they were, so
// these arguments should depend on the batch's counts and not on its contents.
template <class... Parameters, class... Arguments>
void launch(const Stream& stream, void (*kernel)(Parameters...), dim3 grid, int threads,
            std::size_t shared_bytes, const Arguments&... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) {
    return;
  }
  const auto call = [kernel, grid, threads, shared_bytes,
                     ... values = static_cast<Parameters>(arguments)](cudaStream_t handle) {
    cudaLaunchConfig_t config{};
    config.gridDim = grid;
    config.blockDim = dim3(threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = handle;
    constexpr std::size_t default_shared_bytes = 48 * 1024;
    if (shared_bytes > default_shared_bytes) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 max_shared_bytes),
            "grant a kernel its shared memory");
    }
    check(cudaLaunchKernelEx(&config, kernel, values...), "launch a kernel");
  };
  stream.enqueue(Label{reinterpret_cast<const void*>(kernel)}, call);
}

inline constexpr unsigned all_lanes = 0xFFFFFFFFU;

__device__ inline int thread_index() {
  return static_cast<int>(threadIdx.x);
}
__device__ inline int block_threads() {
  return static_cast<int>(blockDim.x);
}
__device__ inline int lane_index() {
  return static_cast<int>(threadIdx.x % warp_lanes);
}
__device__ inline int warp_index() {
  return static_cast<int>(threadIdx.x / warp_lanes);
}
__device__ inline int block_warps() {
  return block_threads() / warp_lanes;
}

// Along x, for a grid that strides over an array.
__device__ inline std::size_t grid_index() {
  return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ inline std::size_t grid_threads() {
  return std::size_t{gridDim.x} * blockDim.x;
}

// Row `row` of a row-major array, which may hold more than 2³¹ elements.
template <class T>
__device__ inline T* row_of(T* array, std::size_t row, std::size_t width) {
  return array + row * width;
}

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Over each run of `Lanes` lanes, all of which receive the result.
template <int Lanes = warp_lanes, class T, class Combine>
__device__ inline T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  }
  return value;
}

// The sum of `value` over this lane and those before it.
__device__ inline int running_sum(int value) {
#pragma unroll
  for (int distance = 1; distance < warp_lanes; distance *= 2) {
    const int below = __shfl_sync(all_lanes, value, max(lane_index() - distance, 0));
    value += lane_index() >= distance ? below : 0;
  }
  return value;
}

// Every thread receives the result. It is also a barrier. `slots` is shared, one for each warp.
template <class T, class Combine>
__device__ inline T block_reduce(T value, Combine combine, T* slots) {
  value = warp_reduce(value, combine);
  if (lane_index() == 0) {
    slots[warp_index()] = value;
  }
  __syncthreads();
  value = slots[0];
  for (int warp = 1; warp < block_warps(); ++warp) {
    value = combine(value, slots[warp]);
  }
  __syncthreads();
  return value;
}

__device__ inline float sigmoid(float x) {
  return __fdividef(1, 1 + expf(-x));
}

__device__ inline float silu(float x) {
  return x * sigmoid(x);
}

// What an RMS norm multiplies by.
__device__ inline float inverse_rms(float sum_of_squares, int count, float epsilon) {
  return 1 / sqrtf(sum_of_squares / static_cast<float>(count) + epsilon);
}

// The same for a row, by the whole block. `slots` is as for block_reduce.
__device__ inline float block_inverse_rms(const float* row, int width, float epsilon,
                                          float* slots) {
  float squares = 0;
  for (int column = thread_index(); column < width; column += block_threads()) {
    squares += row[column] * row[column];
  }
  return inverse_rms(block_reduce(squares, Sum(), slots), width, epsilon);
}

// An integer that orders as the float does, with −0 equal to 0.
__device__ inline std::uint32_t order_key(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value + 0.0F);
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

// A value and its index as one integer, so that the maximum is the largest value and, among equals,
// the lowest index. Ranks are distinct and above 0, even for values that are not numbers.
using Rank = unsigned long long;

__device__ inline Rank rank_of(float value, int index) {
  return (Rank{order_key(value)} << 32) | ~static_cast<std::uint32_t>(index);
}

__device__ inline int index_of(Rank rank) {
  return static_cast<int>(~static_cast<std::uint32_t>(rank));
}

inline constexpr Rank above_all_ranks = ~Rank{0};

// The best rank below `bound` among values[first], values[first + stride] and so on, or 0.
__device__ inline Rank best_below(Rank bound, const float* values, int first, int stride, int end) {
  Rank best = 0;
  for (int index = first; index < end; index += stride) {
    const Rank rank = rank_of(values[index], index);
    best = rank < bound ? max(best, rank) : best;
  }
  return best;
}

}  // namespace headgate::engine::cuda
