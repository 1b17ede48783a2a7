// The memory and the bounds of one rendering.
//
// Values are small views into a Heap, which frees everything at once. So copying a value costs
// nothing, and no cycle or depth of nesting that a template builds can leak or overflow the stack.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <memory_resource>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "gateway/text/marked_text.h"

namespace headgate::text::jinja {

// An operation that fails. The renderer adds the line and makes it a TemplateError.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Failure(fmt::format(format, std::forward<Arguments>(arguments)...));
}

struct Limits {
  std::size_t steps = 200'000'000;  // a step is an expression, an item, or 8 bytes of text
  std::size_t memory_bytes = std::size_t{1} << 30;
  std::size_t text_bytes = max_text_bytes;  // of the output, and of any other string
  int depth = 1000;                         // of blocks, expressions, calls and values together
};

class Heap {
 public:
  explicit Heap(const Limits& limits = {}) : limits_(limits) {}

  const Limits& limits() const { return limits_; }

  // Uninitialised.
  template <typename T>
  T* allocate(std::size_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    if (count > (limits_.memory_bytes - bytes_) / sizeof(T)) {
      fail("rendering needs more than {} MiB of memory", limits_.memory_bytes >> 20);
    }
    bytes_ += count * sizeof(T);
    return static_cast<T*>(memory_.allocate(count * sizeof(T), alignof(T)));
  }

  template <typename T>
  T* make(const T& value) {
    return new (allocate<T>(1)) T(value);
  }

  void spend(std::size_t steps) {
    steps_ += steps;
    if (steps_ > limits_.steps) {
      fail("rendering takes more than {} steps", limits_.steps);
    }
  }

  void spend_on_bytes(std::size_t bytes) { spend(bytes / 8); }

  // One level of recursion, for as long as it lives.
  class Level {
   public:
    explicit Level(Heap& heap) : heap_(heap) {
      heap.spend(1);
      if (heap.depth_ == heap.limits_.depth) {
        fail("rendering nests deeper than {} levels", heap.limits_.depth);
      }
      ++heap.depth_;
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --heap_.depth_; }

   private:
    Heap& heap_;
  };

 private:
  Limits limits_;
  std::pmr::monotonic_buffer_resource memory_{std::size_t{64} << 10};
  std::size_t bytes_ = 0;
  std::size_t steps_ = 0;
  int depth_ = 0;
};

}  // namespace headgate::text::jinja
