#include "engines/common/cuda/runtime.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace headgate::engine::cuda {

void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA failed to ") + action + ": " +
                             cudaGetErrorString(status));
  }
}

Stream::Stream(int ordinal) : ordinal_(ordinal), handle_(nullptr, cudaStreamDestroy) {
  select();
  check(cudaGetDeviceProperties(&card_, ordinal), "describe the card");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  handle_.reset(stream);
}

cudaStream_t Stream::select() const {
  check(cudaSetDevice(ordinal_), "select the card");
  return handle_.get();
}

// The pool gives freed memory back when the stream is waited for.
std::size_t Stream::free_bytes() const {
  wait();
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure free memory");
  return free;
}

// The stream's pool packs allocations; cudaMalloc would round each large one up to 2 MiB.
Buffer Stream::allocate(std::size_t bytes) const {
  bytes = std::max<std::size_t>(bytes, 1);
  cudaStream_t stream = select();
  void* memory = nullptr;
  check(cudaMallocAsync(&memory, bytes, stream),
        ("allocate " + std::to_string(bytes) + " bytes on the card").c_str());
  // A failure to free means a lost card, which the next call reports.
  Buffer buffer(static_cast<std::byte*>(memory), [stream, ordinal = ordinal_](std::byte* pointer) {
    cudaSetDevice(ordinal);
    cudaFreeAsync(pointer, stream);
  });
  check(cudaMemsetAsync(memory, 0, bytes, stream), "clear memory");
  return buffer;
}

void Stream::copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const {
  if (bytes > 0) {
    check(cudaMemcpyAsync(to, from, bytes, kind, select()), "copy memory");
  }
}

void Stream::upload(void* to, std::span<const std::byte> from) const {
  copy(to, from.data(), from.size(), cudaMemcpyHostToDevice);
  wait();
}

void Stream::download(std::span<std::byte> to, const void* from) const {
  copy(to.data(), from, to.size(), cudaMemcpyDeviceToHost);
  wait();
}

void Stream::wait() const {
  check(cudaStreamSynchronize(select()), "finish its work");
}

std::byte* Arena::take_bytes(std::size_t bytes) {
  constexpr std::size_t alignment = 256;
  const std::size_t start = used_;
  used_ += (bytes + alignment - 1) / alignment * alignment;
  if (base_ == nullptr) {
    return nullptr;
  }
  if (used_ > size_) {
    throw std::length_error(
        "an operation needs more scratch than the CUDA device's limits reserve");
  }
  return base_ + start;
}

Mailbox::Mailbox(const Stream& stream, std::size_t bytes)
    : stream_(stream),
      bytes_(bytes),
      device_(stream.allocate(bytes)),
      host_(nullptr, cudaFreeHost),
      sent_(nullptr, [](cudaEvent_t event) {
        cudaEventSynchronize(event);  // the image is freed next
        return cudaEventDestroy(event);
      }) {
  void* host = nullptr;
  check(cudaMallocHost(&host, std::max<std::size_t>(bytes, 1)), "pin host memory");
  host_.reset(host);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  sent_.reset(event);
}

Arena Mailbox::compose() {
  check(cudaEventSynchronize(sent_.get()), "finish its work");
  return {static_cast<std::byte*>(host_.get()), bytes_};
}

void Mailbox::send(const void* end) {
  const auto bytes = static_cast<const std::byte*>(end) - static_cast<std::byte*>(host_.get());
  stream_.copy(device_.get(), host_.get(), bytes, cudaMemcpyHostToDevice);
  check(cudaEventRecord(sent_.get(), stream_.select()), "record an event");
}

}  // namespace headgate::engine::cuda
