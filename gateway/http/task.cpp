#include "gateway/http/task.h"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace headgate {

namespace asio = boost::asio;

void spawn(const Executor& executor, Task<> task) {
  spawn_cancellable(executor, std::move(task));
}

std::function<void()> spawn_cancellable(const Executor& executor, Task<> task) {
  const auto signal = std::make_shared<asio::cancellation_signal>();
  const auto ended = [signal](const std::exception_ptr& error) {
    try {
      if (error) {
        std::rethrow_exception(error);
      }
    } catch (const std::exception& thrown) {
      if (!is_cancellation(thrown)) {
        throw;
      }
    }
  };
  asio::co_spawn(executor, std::move(task), asio::bind_cancellation_slot(signal->slot(), ended));
  return [running = std::weak_ptr(signal)] {
    if (const auto alive = running.lock()) {
      alive->emit(asio::cancellation_type::terminal);
    }
  };
}

bool is_cancellation(const std::exception& error) {
  const auto* system = dynamic_cast<const boost::system::system_error*>(&error);
  return system != nullptr && system->code() == asio::error::operation_aborted;
}

struct Wakeup::Timer : asio::steady_timer {
  using asio::steady_timer::steady_timer;
};

Wakeup::Wakeup(const Executor& executor) : timer_(std::make_unique<Timer>(executor)) {}

Wakeup::~Wakeup() = default;

Task<> Wakeup::wait(Clock::time_point deadline) {
  const asio::cancellation_state state = co_await asio::this_coro::cancellation_state;
  timer_->expires_at(deadline);
  boost::system::error_code notified;
  co_await timer_->async_wait(asio::redirect_error(asio::use_awaitable, notified));
  if (state.cancelled() != asio::cancellation_type::none) {
    throw boost::system::system_error(asio::error::operation_aborted);
  }
}

void Wakeup::notify() {
  timer_->cancel();
}

struct ThreadPool::Threads : asio::thread_pool {
  using asio::thread_pool::thread_pool;
};

ThreadPool::ThreadPool(std::size_t threads) : threads_(std::make_unique<Threads>(threads)) {}

ThreadPool::~ThreadPool() {
  threads_->join();
}

Task<> ThreadPool::run(std::function<void()> work) {
  const auto start = [this](auto resume, std::function<void()> job) {
    // The guard keeps the event loop running while only this job is left.
    auto loop = asio::make_work_guard(asio::get_associated_executor(resume));
    asio::post(*threads_, [job = std::move(job), resume = std::move(resume), loop]() mutable {
      std::exception_ptr error;
      try {
        std::exchange(job, nullptr)();
      } catch (...) {
        error = std::current_exception();
      }
      asio::post(loop.get_executor(), [resume = std::move(resume),
                                       error = std::move(error)]() mutable { resume(error); });
    });
  };
  return asio::async_initiate<const asio::use_awaitable_t<>&, void(std::exception_ptr)>(
      start, asio::use_awaitable, std::move(work));
}

void ThreadPool::post(std::function<void()> work) {
  asio::post(*threads_, std::move(work));
}

}  // namespace headgate
