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

    // Teaches the router how fast the engine is and what it had cached. Call it whenever `usage`
    // may have changed, once the engine has started the request. `usage` counts only what this
    // engine has produced.
    void report(const api::Usage& usage);

    // The request ran to its end.
    void finish();

   private:
    friend class Queue;

    Queue& queue_;
    router::RequestId id_;
    std::optional<router::Decision> decision_;
    std::optional<std::int64_t> cached_tokens_;  // as last reported
    std::int64_t output_tokens_ = 0;
    Wakeup decided_;
  };

  Queue(const Executor& executor, const config::Policy& policy);

  void stop() { stop_(); }

  router::EngineId add_engine(const config::Engine& engine);
  void retire(router::EngineId engine);
  void set_policy(const config::Policy& policy);

  void engine_up(router::EngineId engine, const protocol::Hello& hello);
  void engine_down(router::EngineId engine);
  void set_dormant(router::EngineId engine, bool dormant);
  void cache_changed(router::EngineId engine, const protocol::CacheChange& change);
  void load_changed(router::EngineId engine, const protocol::Load& load);

  std::string describe(const router::Decision& made) const { return router_.describe(made); }

  // `changed` is called whenever requests may have come, started or gone. It must not call back.
  void observe(std::function<void()> changed) { changed_ = std::move(changed); }
  std::vector<router::Demand> take_demand() { return router_.take_demand(); }

  std::size_t waiting() const { return router_.waiting(); }
  std::size_t running(router::EngineId engine) const { return router_.running(engine); }

 private:
  void dispatch();
  Task<> keep_time();

  Executor executor_;
  router::Router router_;
  router::RequestId next_id_ = 1;
  std::unordered_map<router::RequestId, Ticket*> tickets_;
  Clock::time_point alarm_ = Clock::time_point::max();  // what keep_time() waits for
  Wakeup deadline_changed_;
  std::function<void()> changed_ = [] {};
  std::function<void()> stop_;
};

}  // namespace headgate::gateway
