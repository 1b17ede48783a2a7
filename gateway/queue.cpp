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
  queue_.router_.remove(id_, Clock::now());
  queue_.dispatch();
}

void Queue::Ticket::report(const api::Usage& usage) {
  if (std::exchange(cached_tokens_, usage.cached_tokens) != usage.cached_tokens) {
    queue_.router_.cached(id_, static_cast<std::int32_t>(usage.cached_tokens));
  }
  if (usage.output_tokens <= output_tokens_) {
    return;
  }
  const std::int64_t before = std::exchange(output_tokens_, usage.output_tokens);
  queue_.router_.produced(id_, static_cast<std::int32_t>(output_tokens_ - before), Clock::now());
  if (before == 0) {
    queue_.dispatch();  // another prompt may have waited for this one
  }
}

void Queue::Ticket::finish() {
  queue_.router_.finish(id_, Clock::now());
}

Queue::Queue(const Executor& executor, const config::Policy& policy)
    : executor_(executor), router_({}, policy), deadline_changed_(executor) {
  stop_ = spawn_cancellable(executor, keep_time());
}

router::EngineId Queue::add_engine(const config::Engine& engine) {
  const router::EngineId id = router_.add_engine(engine);
  dispatch();
  return id;
}

void Queue::retire(router::EngineId engine) {
  router_.retire(engine);
  dispatch();
}

void Queue::set_policy(const config::Policy& policy) {
  router_.set_policy(policy);
  dispatch();
}

void Queue::engine_up(router::EngineId engine, const protocol::Hello& hello) {
  router_.engine_up(engine, hello);
  dispatch();
}

void Queue::engine_down(router::EngineId engine) {
  router_.engine_down(engine);
  dispatch();
}

void Queue::set_dormant(router::EngineId engine, bool dormant) {
  router_.set_dormant(engine, dormant);
  dispatch();
}

void Queue::cache_changed(router::EngineId engine, const protocol::CacheChange& change) {
  router_.cache_changed(engine, change);
}

void Queue::load_changed(router::EngineId engine, const protocol::Load& load) {
  router_.load_changed(engine, load);
  dispatch();
}

void Queue::dispatch() {
  for (router::Decision& decision : router_.dispatch(Clock::now())) {
    Ticket& ticket = *tickets_.at(decision.id);
    ticket.decision_ = std::move(decision);
    ticket.decided_.notify();
  }
  if (router_.next_deadline().value_or(alarm_) < alarm_) {
    deadline_changed_.notify();
  }
  changed_();
}

Task<> Queue::keep_time() {
  for (;;) {
    alarm_ = router_.next_deadline().value_or(Clock::time_point::max());
    co_await deadline_changed_.wait(alarm_);
    if (Clock::now() >= alarm_) {
      dispatch();
    }
  }
}

}  // namespace headgate::gateway
