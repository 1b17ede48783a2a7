// Drives the router from the event loop. A request waits here bound to no engine, so it goes to
// whichever frees first.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "gateway/api/event.h"
#include "gateway/http/task.h"
#include "router/router.h"

namespace headgate::gateway {

class Queue {
 public:
  // A place in the queue, and then on an engine, for as long as it lives.
  class Ticket {
   public:
    Ticket(Queue& queue, router::Request request);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    const std::optional<router::Decision>& decision() const { return decision_; }

    // Returns when there is a decision, or at the deadline.
    Task<> wait(Clock::time_point deadline) { return decided_.wait(deadline); }

    // Teaches the router how fast the engine is. Call it once the engine has started the request.
    void report(const api::Usage& usage);

    // The request ran to its end.
    void finish();

   private:
    friend class Queue;

    Queue& queue_;
    router::RequestId id_;
    std::optional<router::Decision> decision_;
    std::optional<std::int64_t> reported_tokens_;
    Wakeup decided_;
  };

  Queue(const Executor& executor, const config::Config& config);

  void stop() { stop_(); }

  void engine_up(router::EngineId engine, const protocol::Hello& hello);
  void engine_down(router::EngineId engine);

  std::size_t waiting() const { return router_.waiting(); }
  std::size_t running(router::EngineId engine) const { return router_.running(engine); }

 private:
  void dispatch();
  Task<> keep_time();

  Executor executor_;
  router::Router router_;
  router::RequestId next_id_ = 1;
  std::unordered_map<router::RequestId, Ticket*> tickets_;
  Wakeup deadline_changed_;
  std::function<void()> stop_;
};

}  // namespace headgate::gateway
