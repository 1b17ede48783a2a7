#include "tests/engines/cuda/twin/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <system_error>

#include "tests/engines/cuda/twin/block.h"

namespace headgate::twin {
namespace {

constexpr std::size_t alignment = 256;

// With its guard.
std::size_t footprint(std::size_t bytes) {
  return (bytes / alignment + 2) * alignment;
}

}  // namespace

DeviceMemory& DeviceMemory::instance() {
  static DeviceMemory memory;
  return memory;
}

DeviceMemory::DeviceMemory()
    : base_(static_cast<std::byte*>(
          mmap(nullptr, capacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (base_ == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot map the twin's memory");
  }
}

std::byte* DeviceMemory::allocate(std::size_t bytes) {
  std::size_t start = 0;
  for (const auto& [other, other_bytes] : allocations_) {
    if (base_ + start + footprint(std::min(bytes, capacity)) <= other) {
      break;
    }
    start = other - base_ + footprint(other_bytes);
  }
  if (bytes > capacity || start + footprint(bytes) > capacity) {
    return nullptr;
  }
  allocations_[base_ + start] = bytes;
  used_ += bytes;
  reach_ = std::max(reach_, start + footprint(bytes));
  ++allocations_made_;
  return base_ + start;
}

bool DeviceMemory::overlaps(const void* address) const {
  return address >= base_ && address < base_ + capacity;
}

bool DeviceMemory::holds(const void* address, std::size_t bytes) const {
  const auto* first = static_cast<const std::byte*>(address);
  const auto after = allocations_.upper_bound(first);
  return after != allocations_.begin() &&
         first + bytes <= std::prev(after)->first + std::prev(after)->second;
}

void DeviceMemory::set_accessible(bool accessible) {
  if (mprotect(base_, reach_, accessible ? PROT_READ | PROT_WRITE : PROT_NONE) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot protect the twin's memory");
  }
}

void DeviceMemory::prepare(std::byte* allocation) {
  const std::size_t bytes = allocations_.at(allocation);
  ASAN_UNPOISON_MEMORY_REGION(allocation, footprint(bytes));
  std::fill_n(allocation, footprint(bytes), poison);
  ASAN_POISON_MEMORY_REGION(allocation + bytes, footprint(bytes) - bytes);
}

bool DeviceMemory::release(std::byte* allocation) {
  const std::size_t bytes = allocations_.at(allocation);
  ASAN_UNPOISON_MEMORY_REGION(allocation, footprint(bytes));
  const bool intact = std::all_of(allocation + bytes, allocation + footprint(bytes),
                                  [](std::byte guard) { return guard == poison; });
  std::fill_n(allocation, bytes, poison);
  ASAN_POISON_MEMORY_REGION(allocation, footprint(bytes));
  allocations_.erase(allocation);
  used_ -= bytes;
  return intact;
}

}  // namespace headgate::twin
