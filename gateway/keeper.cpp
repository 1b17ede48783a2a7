#include "gateway/keeper.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <ranges>

namespace headgate::gateway {
namespace {

using router::EngineId;
using router::Turns;
using Stage = Turns::Stage;

Turns::Health health_of(const backends::Engine& engine) {
  using State = backends::Engine::State;
  return engine.state() == State::up        ? Turns::Health::up
         : engine.state() == State::loading ? Turns::Health::loading
                                            : Turns::Health::failed;
}

std::string_view describe(Turns::Cause cause) {
  constexpr std::array causes{"it is paused", "it has been idle", "another engine has its turn",
                              "it took too long to load while another engine waited"};
  return causes.at(static_cast<std::size_t>(cause));
}

}  // namespace

Keeper::Keeper(const Executor& executor, Queue& queue) : queue_(queue), wakeup_(executor) {
  stop_ = spawn_cancellable(executor, run());
  queue_.observe([this] {
    if (depends_on_requests()) {
      changed();
    }
  });
}

void Keeper::stop() {
  stopped_ = true;
  queue_.observe([] {});
  stop_();
}

void Keeper::add(const config::Engine& entry, backends::Engine& engine) {
  std::vector<EngineId> rivals;
  for (EngineId id = 0; id < members_.size(); ++id) {
    const Member& other = members_[id];
    if (other.retired
            ? turns_.stage(id) != Stage::asleep && entry.is_child() && other.entry.is_child()
            : config::take_turns(entry, other.entry)) {
      rivals.push_back(id);
    }
  }
  turns_.add(entry.residency, rivals);
  members_.push_back({.entry = entry, .engine = engine});
}

void Keeper::retire(EngineId id) {
  members_.at(id).retired = true;
  turns_.set_paused(id, true);
}

void Keeper::set_paused(EngineId id, bool paused) {
  turns_.set_paused(id, paused);
  if (paused) {
    members_.at(id).engine.pause();  // even one that has never loaded is down from now on
  }
}

void Keeper::changed() {
  unsettled_ = true;
  wakeup_.notify();
}

// Stopping here, and no later, leaves a box's worker running.
void Keeper::released(EngineId id) {
  if (members_.at(id).retired) {
    members_[id].engine.stop();
  }
  changed();
}

Task<> Keeper::run() {
  for (;;) {
    if (unsettled_ || Clock::now() >= deadline_) {
      settle();
    }
    co_await wakeup_.wait(deadline_);
  }
}

void Keeper::settle() {
  const auto ids = std::views::iota(EngineId{0}, members_.size());
  for (unsettled_ = !stopped_; std::exchange(unsettled_, false);) {
    std::vector<Turns::Report> reports;
    for (const EngineId id : ids) {
      const backends::Engine& engine = members_[id].engine;
      reports.push_back({health_of(engine), engine.released(), queue_.running(id) > 0});
    }
    deadline_ = turns_.decide(reports, queue_.take_demand(), Clock::now());
    // First, so that no request finds a moment in which all of its engines seem to be down.
    for (const bool dormant : {true, false}) {
      for (const EngineId id : ids) {
        if (turns_.dormant(id) == dormant &&
            std::exchange(members_[id].dormant, dormant) != dormant) {
          queue_.set_dormant(id, dormant);
          unsettled_ = true;
        }
      }
    }
    std::ranges::for_each(ids, std::bind_front(&Keeper::apply, this));
  }
  started_ = started_ || std::ranges::none_of(ids, std::bind_front(&Turns::preloading, &turns_));
  wakeup_.notify();  // the deadline may have moved
}

void Keeper::apply(EngineId id) {
  Member& member = members_[id];
  const Stage stage = turns_.stage(id);
  const bool loaded = stage == Stage::holding || stage == Stage::draining;
  if (std::exchange(member.loaded, loaded) != loaded) {
    loaded ? member.engine.resume() : unload(id);
    unsettled_ = true;
  }
  if (member.retired && stage == Stage::asleep) {
    member.engine.stop();
  }
}

void Keeper::unload(EngineId id) {
  Member& member = members_[id];
  const Turns::Cause cause = turns_.cause(id);
  member.failure = cause == Turns::Cause::stalled ? describe(cause) : member.engine.failure();
  spdlog::info("engine {} is leaving: {}", member.entry.name,
               member.retired ? "its entry has changed" : describe(cause));
  member.engine.pause();
}

// Most fleets keep every engine loaded, and their requests then cost nothing here.
bool Keeper::depends_on_requests() const {
  return std::ranges::any_of(members_, [](const Member& member) {
    return member.dormant || (member.loaded && member.entry.residency.unload_after);
  });
}

// Until that one has gone, a pause of this one has freed nothing.
bool Keeper::follows_one_that_leaves(EngineId id) const {
  const config::Engine& entry = members_[id].entry;
  return std::ranges::any_of(std::views::iota(EngineId{0}, id), [&](EngineId earlier) {
    const Member& other = members_[earlier];
    return other.retired && turns_.stage(earlier) != Stage::asleep &&
           (other.entry.name == entry.name || config::share_a_device(other.entry, entry));
  });
}

Condition Keeper::condition(EngineId id) const {
  const Stage stage = turns_.stage(id);
  if (turns_.paused(id)) {
    const bool gone = stage == Stage::asleep && !follows_one_that_leaves(id);
    return gone ? Condition::paused : Condition::draining;
  }
  if (turns_.failed(id)) {
    return Condition::down;
  }
  if (stage == Stage::holding || turns_.preloading(id)) {
    return turns_.serving(id) ? Condition::up : Condition::loading;
  }
  return stage == Stage::asleep ? Condition::asleep : Condition::draining;
}

std::string Keeper::obstacle(EngineId id) const {
  const Member& member = members_.at(id);
  if (turns_.paused(id)) {
    return std::string(describe(Turns::Cause::paused));
  }
  if (member.loaded) {
    return health_of(member.engine) == Turns::Health::failed ? member.engine.failure() : "";
  }
  return turns_.failed(id) ? member.failure : "";
}

bool Keeper::healthy() const {
  const auto can_serve = [this](EngineId id) {
    return turns_.serving(id) || (turns_.dormant(id) && !turns_.preloading(id));
  };
  return started_ && std::ranges::any_of(std::views::iota(EngineId{0}, members_.size()), can_serve);
}

}  // namespace headgate::gateway
