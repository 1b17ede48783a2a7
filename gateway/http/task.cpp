#include "gateway/http/task.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace headgate {

namespace asio = boost::asio;

void spawn(const Executor& executor, Task<> task) {
  asio::co_spawn(executor, std::move(task), [](const std::exception_ptr& error) {
    if (error) {
      std::rethrow_exception(error);
    }
  });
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

}  // namespace headgate
