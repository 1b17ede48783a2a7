// The CUDA runtime behind RAII and exceptions: a stream on one card, memory on both sides of the
// bus, and the scratch that operations share.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

#include "engines/common/device/device.h"

namespace headgate::engine::cuda {

inline constexpr int warp_lanes = 32;

// The most that a block may have on every card from sm_80 to sm_120.
inline constexpr int max_shared_bytes = 99 * 1024;

constexpr int divide_up(int value, int divisor) {
  return (value + divisor - 1) / divisor;
}

// Throws unless `status` is success. `action` completes "CUDA failed to ...".
void check(cudaError_t status, const char* action);

// Work on one card, in order.
class Stream {
 public:
  explicit Stream(int ordinal);

  // Makes the card this thread's current one, which every call that takes the handle needs.
  cudaStream_t select() const;
  const cudaDeviceProp& card() const { return card_; }
  int multiprocessors() const { return card_.multiProcessorCount; }
  std::size_t free_bytes() const;

  Buffer allocate(std::size_t bytes) const;  // zeroed
  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const;
  void upload(void* to, std::span<const std::byte> from) const;    // waits
  void download(std::span<std::byte> to, const void* from) const;  // waits

 private:
  void wait() const;

  int ordinal_;
  cudaDeviceProp card_{};
  std::unique_ptr<std::remove_pointer_t<cudaStream_t>, cudaError_t (*)(cudaStream_t)> handle_;
};

// Cuts aligned arrays from a range of bytes, front to back. Without a range it only measures, so
// the code that lays out an operation's arrays is also the code that plans their size.
class Arena {
 public:
  Arena() = default;
  Arena(std::byte* base, std::size_t size) : base_(base), size_(size) {}

  template <class T>
  T* take(std::size_t count) {
    return reinterpret_cast<T*>(take_bytes(count * sizeof(T)));
  }
  std::size_t used() const { return used_; }

 private:
  std::byte* take_bytes(std::size_t bytes);

  std::byte* base_ = nullptr;
  std::size_t size_ = 0;
  std::size_t used_ = 0;
};

// Device memory at a fixed address with a pinned host image: how the host passes what changes from
// step to step without waiting for the card.
class Mailbox {
 public:
  Mailbox(const Stream& stream, std::size_t bytes);

  Arena device() const { return {device_.get(), bytes_}; }
  // Waits until the last message has left the image.
  Arena compose();
  // Sends the image up to `end`.
  void send(const void* end);

 private:
  const Stream& stream_;
  std::size_t bytes_;
  Buffer device_;
  std::unique_ptr<void, cudaError_t (*)(void*)> host_;
  std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, cudaError_t (*)(cudaEvent_t)> sent_;
};

// What an operation works with. It is passed by value: what one takes from `scratch`, the next may.
struct Workspace {
  const Stream& stream;
  Arena scratch;
  int* arrivals = nullptr;  // counters for split products, zero between launches
};

}  // namespace headgate::engine::cuda
