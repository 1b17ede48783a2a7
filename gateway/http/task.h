// The coroutine type of all network code, and the few tools that go with it.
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
#include <functional>
#include <memory>

namespace headgate {

template <typename T = void>
using Task = boost::asio::awaitable<T>;

using Executor = boost::asio::any_io_executor;
using Clock = std::chrono::steady_clock;

// Starts a task that nobody awaits. An exception from it leaves io_context::run.
void spawn(const Executor& executor, Task<> task);

// The same, and returns a function that cancels the task; it does nothing once the task has ended.
std::function<void()> spawn_cancellable(const Executor& executor, Task<> task);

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

// Threads for work that would hold up the event loop. One thread does its work in order.
class ThreadPool {
 public:
  explicit ThreadPool(std::size_t threads);
  ~ThreadPool();  // waits for all work

  // Rethrows what `work` throws. Cancellation waits for it, so it may use the caller's variables.
  Task<> run(std::function<void()> work);

  void post(std::function<void()> work);

 private:
  struct Threads;
  std::unique_ptr<Threads> threads_;
};

}  // namespace headgate
