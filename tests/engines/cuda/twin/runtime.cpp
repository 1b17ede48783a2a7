// The twin of the runtime's calls. A stream does nothing until it is waited for, and then only as
// much as the wait demands, so host memory that is reused too early shows.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <string>

#include "tests/engines/cuda/twin/memory.h"

using headgate::twin::DeviceMemory;

struct CUstream_st {
  // Each returns what went wrong, or nothing.
  std::deque<std::function<std::string()>> queue;
  std::size_t finished = 0;
  std::string failure;  // the first, which sticks
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::size_t position = 0;
};

namespace {

// Those of the smallest card that Headgate runs on.
constexpr std::size_t default_shared_bytes = 48 * 1024;
constexpr int max_shared_bytes = 99 * 1024;
constexpr unsigned max_threads = 1024;
constexpr unsigned max_grid_x = 0x7FFFFFFF;
constexpr unsigned max_grid_yz = 65535;

// Few, so that both whole and split grids occur at small sizes.
constexpr int multiprocessors = 8;

std::string last_error;
std::map<const void*, std::size_t> shared_grants;

cudaError_t fail(cudaError_t error, std::string message) {
  last_error = std::move(message);
  return error;
}

cudaError_t status_of(cudaStream_t stream) {
  return stream->failure.empty() ? cudaSuccess : fail(cudaErrorLaunchFailure, stream->failure);
}

cudaError_t enqueue(cudaStream_t stream, std::function<std::string()> work) {
  stream->queue.push_back(std::move(work));
  return status_of(stream);
}

// A stream that has failed skips such work, but still frees its memory.
cudaError_t enqueue_unless_failed(cudaStream_t stream, std::function<std::string()> work) {
  return enqueue(stream, [stream, work = std::move(work)] {
    return stream->failure.empty() ? work() : std::string();
  });
}

cudaError_t run_until(cudaStream_t stream, std::size_t position) {
  if (stream->finished < position) {
    DeviceMemory::instance().set_accessible(true);
    for (; stream->finished < position; ++stream->finished) {
      const std::string failure = stream->queue.front()();
      stream->queue.pop_front();
      stream->failure = stream->failure.empty() ? failure : stream->failure;
    }
    DeviceMemory::instance().set_accessible(false);
  }
  return status_of(stream);
}

bool is_placed(const void* address, std::size_t bytes, bool on_device) {
  const DeviceMemory& memory = DeviceMemory::instance();
  return on_device ? memory.holds(address, bytes) : !memory.overlaps(address);
}

}  // namespace

const char* cudaGetErrorString(cudaError_t) {
  return last_error.c_str();
}

cudaError_t cudaSetDevice(int ordinal) {
  return ordinal == 0 ? cudaSuccess : fail(cudaErrorInvalidValue, "the twin has one card");
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = {"host twin", 8, 6, multiprocessors};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = DeviceMemory::capacity;
  *free = *total - DeviceMemory::instance().used();
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return run_until(stream, stream->finished + stream->queue.size());
}

// No caller is left to hear of a new failure, and it must not pass unseen.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const bool was_sound = stream->failure.empty();
  if (cudaStreamSynchronize(stream) != cudaSuccess && was_sound) {
    std::fprintf(stderr, "%s\n", last_error.c_str());
    std::abort();
  }
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->finished + stream->queue.size()};
  return status_of(stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return event->stream ? run_until(event->stream, event->position) : cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, std::size_t bytes) {
  auto* array = new std::byte[bytes];
  std::fill_n(array, bytes, headgate::twin::poison);
  *memory = array;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  delete[] static_cast<std::byte*>(memory);
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream) {
  std::byte* allocation = DeviceMemory::instance().allocate(bytes);
  if (allocation == nullptr) {
    return fail(cudaErrorMemoryAllocation, "out of memory");
  }
  *memory = allocation;
  return enqueue(stream, [allocation] {
    DeviceMemory::instance().prepare(allocation);
    return "";
  });
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return enqueue(stream, [memory] {
    const bool intact = DeviceMemory::instance().release(static_cast<std::byte*>(memory));
    return intact ? "" : "a kernel wrote past the end of an allocation";
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  if (!is_placed(memory, bytes, true)) {
    return fail(cudaErrorInvalidValue, "a fill is not within one allocation");
  }
  return enqueue_unless_failed(stream, [=] {
    std::memset(memory, value, bytes);
    return "";
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (!is_placed(to, bytes, kind != cudaMemcpyDeviceToHost) ||
      !is_placed(from, bytes, kind != cudaMemcpyHostToDevice)) {
    return fail(cudaErrorInvalidValue, "a copy runs the wrong way, or past an allocation");
  }
  return enqueue_unless_failed(stream, [=] {
    std::memcpy(to, from, bytes);
    return "";
  });
}

namespace headgate::twin {

cudaError_t grant_shared_memory(const void* kernel, int bytes) {
  if (bytes > max_shared_bytes) {
    return fail(cudaErrorInvalidValue, "a block has at most 99 KB of shared memory");
  }
  shared_grants[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t enqueue_kernel(const cudaLaunchConfig_t& config, const void* kernel,
                           std::function<void()> thread) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (block.x == 0 || block.x > max_threads || block.x % 32 != 0 || block.y * block.z != 1) {
    return fail(cudaErrorInvalidValue, "a block is a row of 1 to 32 whole warps");
  }
  if (std::min({grid.x, grid.y, grid.z}) == 0 || grid.x > max_grid_x ||
      std::max(grid.y, grid.z) > max_grid_yz) {
    return fail(cudaErrorInvalidValue, "the grid is empty or too large");
  }
  if (config.dynamicSmemBytes > std::max(default_shared_bytes, shared_grants[kernel])) {
    return fail(cudaErrorInvalidValue, "the kernel was not granted this much shared memory");
  }
  return enqueue_unless_failed(config.stream, [config, thread = std::move(thread)] {
    return run_grid(config.gridDim, config.blockDim.x, config.dynamicSmemBytes, thread);
  });
}

}  // namespace headgate::twin
