// Decides which engines hold their devices: who loads, who drains and who waits. Like the router,
// it does no I/O and reads no clock.
//
// - Two rivals never hold their devices at once, and no engine is unloaded under a request.
// - Engines that requests wait for stand in one line, and none passes a rival that is ahead of it.
// - A turn serves all the requests that waited for it. While it has work, it lasts several times as
//   long as its load took, which bounds the share of time that goes to loading.
// - An engine that fails, or whose load goes on and on, gives way to a rival and then rests.
#pragma once

#include <span>
#include <vector>

#include "router/router.h"

namespace headgate::router {

class Turns {
 public:
  // In multiples of the engine's load time.
  static constexpr double tenure = 3;
  static constexpr double grace = 0.25;  // without a request, after which a tenure ends early
  // How long a rival waits for a load. It doubles whenever it runs out, for a slow disk's sake.
  static constexpr Seconds first_patience{120};
  // It doubles with each failure in a row.
  static constexpr Seconds first_rest{5};
  static constexpr Seconds longest_rest{300};

  enum class Stage : std::uint8_t {
    asleep,
    holding,   // it should load, and serve
    draining,  // it should stay loaded, and get no new request
    vacating,  // it should unload
  };

  // Why it last stopped holding.
  enum class Cause : std::uint8_t { paused, idle, rival, stalled };

  enum class Health : std::uint8_t { loading, up, failed };

  struct Report {
    Health health = Health::loading;  // counts while it holds or drains
    bool released = false;            // counts while it vacates
    bool busy = false;                // requests run on it
  };

  // Engines are numbered in the order of these calls. Rivals cannot be loaded together.
  void add(const config::Residency& residency, std::span<const EngineId> rivals);

  // A paused engine vacates at once, on the understanding that it finishes its requests. Resuming
  // one that has failed and left its devices ends its rest.
  void set_paused(EngineId id, bool paused);

  // Call it whenever a report or the demand changes, and at the time that it returns.
  Time decide(std::span<const Report> reports, std::span<const Demand> demand, Time now);

  Stage stage(EngineId id) const { return seats_.at(id).stage; }
  Cause cause(EngineId id) const { return seats_.at(id).cause; }
  bool paused(EngineId id) const { return seats_.at(id).paused; }
  bool failed(EngineId id) const { return seats_.at(id).health == Health::failed; }  // last time
  bool serving(EngineId id) const;

  // It takes no request now, but one that waits for it will be served.
  bool dormant(EngineId id) const;

  // It loads, or will when it can, without a request having to wait for it.
  bool preloading(EngineId id) const { return seats_.at(id).preloading; }

 private:
  struct Seat {
    bool is_loaded() const { return stage == Stage::holding || stage == Stage::draining; }
    bool is_available() const { return !is_loaded() && !paused && !rests_until; }

    config::Residency residency;
    std::vector<EngineId> rivals;
    Stage stage = Stage::asleep;
    Cause cause = Cause::paused;
    Health health = Health::loading;
    bool paused = false;
    bool preloading = false;
    bool busy = false;
    std::optional<Time> wanted_since;  // the arrival of the oldest request that waits for it
    Time in_line_since;
    Time held_since;
    std::optional<Time> up_since;  // for the first time in this turn
    Time last_use;
    bool timed = false;  // this load began from nothing
    Seconds load_time{};
    Seconds patience = first_patience;
    Seconds rest = first_rest;
    std::optional<Time> rests_until;
  };

  void observe(Seat& seat, const Report& report);
  void assign(const Demand& demand);
  void form_line();
  void serve_line();
  void drain(const std::vector<bool>& evicted);
  void preload(EngineId id);
  bool is_due(const Seat& holder, Time awaited_since);
  bool has_idled(const Seat& seat, Seconds time);
  bool is_free(EngineId id) const;
  bool in_line(EngineId id) const;
  void grant(Seat& seat) const;
  void vacate(Seat& seat, Cause cause) const;
  bool reached(Time time);

  std::vector<Seat> seats_;
  std::vector<EngineId> line_;

  // Of the decision in hand.
  Time now_;
  Time deadline_;
};

}  // namespace headgate::router
