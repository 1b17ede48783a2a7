#include "gateway/queue.h"

namespace headgate::gateway {

Queue::Ticket::Ticket(Queue& queue, router::Request request)
    : queue_(queue), id_(queue.next_id_++), decided_(queue.executor_) {
  queue_.router_.submit(id_, std::move(request));
  queue_.tickets_.emplace(id_, this);
  queue_.dispatch();
}

Queue::Ticket::~Ticket() {
  queue_.tickets_.erase(id_);
  queue_.router_.remove(id_);
  queue_.dispatch();
}

void Queue::Ticket::report(const api::Usage& usage) {
  if (!reported_tokens_) {
    queue_.router_.started(id_, static_cast<std::int32_t>(usage.cached_tokens));
  }
  const std::int64_t fresh = usage.output_tokens - reported_tokens_.value_or(0);
  reported_tokens_ = usage.output_tokens;
  if (fresh > 0) {
    queue_.router_.produced(id_, static_cast<std::int32_t>(fresh), Clock::now());
  }
}

void Queue::Ticket::finish() {
  queue_.router_.finish(id_);
}

Queue::Queue(const Executor& executor, const config::Config& config)
    : executor_(executor), router_(config.engines, config.policy), deadline_changed_(executor) {
  stop_ = spawn_cancellable(executor, keep_time());
}

void Queue::engine_up(router::EngineId engine, const protocol::Hello& hello) {
  router_.engine_up(engine, hello);
  dispatch();
}

void Queue::engine_down(router::EngineId engine) {
  router_.engine_down(engine);
  dispatch();
}

void Queue::dispatch() {
  for (const router::Decision& decision : router_.dispatch(Clock::now())) {
    Ticket& ticket = *tickets_.at(decision.id);
    ticket.decision_ = decision;
    ticket.decided_.notify();
  }
  if (router_.next_deadline()) {
    deadline_changed_.notify();
  }
}

Task<> Queue::keep_time() {
  for (;;) {
    const Clock::time_point deadline = router_.next_deadline().value_or(Clock::time_point::max());
    co_await deadline_changed_.wait(deadline);
    if (Clock::now() >= deadline) {
      dispatch();
    }
  }
}

}  // namespace headgate::gateway
