// Loads and unloads the engines as router::Turns decides, and keeps the queue told of which ones
// requests may wait for. It knows what each engine is doing, and why.
#pragma once

#include <deque>
#include <string>

#include "gateway/backends/engine.h"
#include "gateway/condition.h"
#include "gateway/queue.h"
#include "router/turns.h"

namespace headgate::gateway {

class Keeper {
 public:
  Keeper(const Executor& executor, Queue& queue);

  void stop();

  // These three take effect at the next settle(). Engines are added in the order of their ids, with
  // nothing loaded, and both arguments outlive the keeper. A new engine of this machine waits for
  // those that have been retired, since it may need their memory.
  void add(const config::Engine& entry, backends::Engine& engine);
  void retire(router::EngineId id);  // it finishes its requests, and then stops
  void set_paused(router::EngineId id, bool paused);

  bool paused(router::EngineId id) const { return turns_.paused(id); }

  // Brings the engines and the queue in line with what has happened. Not for an engine's observer.
  void settle();

  // For an engine's observer.
  void changed();
  void released(router::EngineId id);

  Condition condition(router::EngineId id) const;
  std::string obstacle(router::EngineId id) const;  // why requests cannot count on it; or empty

  // Once the first engines have started, whether one serves, or would load for a request.
  bool healthy() const;

 private:
  struct Member {
    const config::Engine& entry;
    backends::Engine& engine;
    bool loaded = false;   // as the engine was last told
    bool dormant = false;  // as the queue was
    bool retired = false;
    std::string failure;  // at the end of its last turn
  };

  Task<> run();
  void apply(router::EngineId id);
  void unload(router::EngineId id);
  bool depends_on_requests() const;
  bool follows_one_that_leaves(router::EngineId id) const;

  Queue& queue_;
  router::Turns turns_;
  std::deque<Member> members_;  // by EngineId
  bool started_ = false;
  bool stopped_ = false;
  bool unsettled_ = false;
  Clock::time_point deadline_ = Clock::time_point::max();
  Wakeup wakeup_;
  std::function<void()> stop_;
};

}  // namespace headgate::gateway
