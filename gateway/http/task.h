// The coroutine type of all network code, and a way for one coroutine to wake another.
//
// Coroutines share one thread, so they need no locks. One that is cancelled, as when its client
// hangs up, throws from the co_await where it stands, and destructors release what it held.
#pragma once

#include <utility>  // Boost 1.81's awaitable.hpp needs it first

// clang-format off
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/awaitable.hpp>
// clang-format on

#include <chrono>
#include <exception>
#include <memory>

namespace headgate {

template <typename T = void>
using Task = boost::asio::awaitable<T>;

using Executor = boost::asio::any_io_executor;
using Clock = std::chrono::steady_clock;

// Starts a task that nobody awaits. An exception from it leaves io_context::run.
void spawn(const Executor& executor, Task<> task);

// Whether this is what a cancelled co_await throws.
bool is_cancellation(const std::exception& error);

// A condition variable for coroutines: check the condition, wait, and check again.
class Wakeup {
 public:
  explicit Wakeup(const Executor& executor);
  ~Wakeup();

  // Returns after the next notify, or at the deadline. One task waits at a time.
  Task<> wait(Clock::time_point deadline = Clock::time_point::max());

  void notify();

 private:
  struct Timer;
  std::unique_ptr<Timer> timer_;
};

}  // namespace headgate
