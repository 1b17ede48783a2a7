// The twin's device memory. The host cannot touch it except while a stream is at work. Fresh and
// freed bytes are poison, and so is a guard after each allocation.
#pragma once

#include <cstddef>
#include <map>

namespace headgate::twin {

class DeviceMemory {
 public:
  static constexpr std::size_t capacity = std::size_t{1} << 30;

  static DeviceMemory& instance();

  // Null if there is no room. Its bytes are not ready until `prepare`.
  std::byte* allocate(std::size_t bytes);
  std::size_t used() const { return used_; }
  std::size_t allocations_made() const { return allocations_made_; }

  bool overlaps(const void* address) const;
  // Whether the range lies within one live allocation.
  bool holds(const void* address, std::size_t bytes) const;

  void set_accessible(bool accessible);
  // These two need access. `release` is false if the guard was written to.
  void prepare(std::byte* allocation);
  bool release(std::byte* allocation);

 private:
  DeviceMemory();

  std::byte* base_;
  std::map<const std::byte*, std::size_t> allocations_;
  std::size_t used_ = 0;
  std::size_t reach_ = 0;  // nothing has ever been allocated beyond
  std::size_t allocations_made_ = 0;
};

}  // namespace headgate::twin
