#include "router/turns.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

#include "router/job.h"

namespace headgate::router {

void Turns::add(const config::Residency& residency, std::span<const EngineId> rivals) {
  for (const EngineId rival : rivals) {
    seats_.at(rival).rivals.push_back(seats_.size());
  }
  seats_.push_back({.residency = residency,
                    .rivals = {rivals.begin(), rivals.end()},
                    .preloading = !residency.on_demand});
}

void Turns::set_paused(EngineId id, bool paused) {
  Seat& seat = seats_.at(id);
  const bool gave_up = !seat.is_loaded() && seat.health == Health::failed;
  if (std::exchange(seat.paused, paused) == paused && !gave_up) {
    return;
  }
  seat.health = Health::loading;
  seat.rests_until.reset();
  seat.preloading = !paused && !seat.residency.on_demand;
  if (seat.is_loaded()) {
    vacate(seat, Cause::paused);
  }
}

bool Turns::serving(EngineId id) const {
  return stage(id) == Stage::holding && seats_[id].health == Health::up;
}

bool Turns::dormant(EngineId id) const {
  const Seat& seat = seats_.at(id);
  return seat.is_loaded() ? !serving(id) && !failed(id) : seat.is_available();
}

Time Turns::decide(std::span<const Report> reports, std::span<const Demand> demand, Time now) {
  now_ = now;
  deadline_ = Time::max();
  for (EngineId id = 0; id < seats_.size(); ++id) {
    observe(seats_[id], reports[id]);
  }
  for (const Demand& one : demand) {
    assign(one);
  }
  for (Seat& seat : seats_) {
    const std::optional<Seconds>& limit = seat.residency.unload_after;
    if (limit && seat.is_loaded() && seat.health != Health::loading && has_idled(seat, *limit)) {
      vacate(seat, Cause::idle);
    }
  }
  form_line();
  serve_line();
  for (EngineId id = 0; id < seats_.size(); ++id) {
    preload(id);
    deadline_ = std::min(deadline_, seats_[id].rests_until.value_or(Time::max()));
  }
  return deadline_;
}

void Turns::observe(Seat& seat, const Report& report) {
  seat.last_use = seat.busy || seat.wanted_since ? now_ : seat.last_use;
  seat.busy = report.busy;
  seat.wanted_since.reset();
  if (seat.rests_until && now_ >= *seat.rests_until) {
    seat.rests_until.reset();
  }
  if (seat.stage == Stage::vacating && report.released) {
    seat.stage = Stage::asleep;
  }
  if (!seat.is_loaded()) {
    return;
  }
  seat.health = report.health;
  seat.preloading = seat.preloading && seat.health == Health::loading;
  seat.timed = seat.timed && seat.health != Health::failed;
  if (seat.health == Health::up && !seat.up_since) {
    seat.up_since = seat.last_use = now_;
    seat.load_time = seat.timed ? Seconds(now_ - seat.held_since) : seat.load_time;
    seat.rest = first_rest;
  }
}

// Requests that have an engine in prospect evict nobody, and wake another only on free devices.
// Others choose one engine, and keep to it, since it is then in line.
void Turns::assign(const Demand& demand) {
  const auto first = [&](const auto& fits) -> Seat* {
    const auto found = std::ranges::find_if(demand.engines, fits);
    return found != demand.engines.end() ? &seats_[*found] : nullptr;
  };
  const auto want = [&](Seat& seat) {
    seat.wanted_since = std::min(seat.wanted_since.value_or(Time::max()), demand.since);
  };
  const auto is_available = [this](EngineId id) { return seats_[id].is_available(); };
  Seat* free = first([&](EngineId id) { return is_available(id) && is_free(id); });
  bool has_holder = false;
  bool saturated = true;
  for (const EngineId id : demand.engines) {
    if (stage(id) == Stage::holding && !failed(id)) {
      want(seats_[id]);
      has_holder = true;
      saturated = saturated && serving(id) && seats_[id].busy;
    }
  }
  if (has_holder) {
    if (saturated && free != nullptr) {
      free->preloading = true;
    }
    return;
  }
  Seat* chosen = first([&](EngineId id) { return is_available(id) && in_line(id); });
  chosen = chosen != nullptr ? chosen : free;
  chosen = chosen != nullptr ? chosen : first(is_available);
  if (chosen != nullptr) {
    want(*chosen);
  }
}

void Turns::form_line() {
  const auto stands = [this](EngineId id) {
    return seats_[id].wanted_since && seats_[id].is_available();
  };
  std::erase_if(line_, std::not_fn(stands));
  for (EngineId id = 0; id < seats_.size(); ++id) {
    if (stands(id) && !in_line(id)) {
      seats_[id].in_line_since = now_;
      line_.push_back(id);
    }
  }
}

// The holders of an engine's devices drain together, so that none stands empty for another's sake.
void Turns::serve_line() {
  std::vector<bool> passed_over(seats_.size());  // a rival is ahead of it
  std::vector<bool> evicted(seats_.size());
  for (const EngineId id : line_) {
    Seat& claimant = seats_[id];
    const auto all_rivals = [&](const auto& holds) {
      return std::ranges::all_of(claimant.rivals,
                                 [&](EngineId rival) { return holds(seats_[rival]); });
    };
    const bool evicts = !passed_over[id] && all_rivals([&](const Seat& rival) {
      return is_due(rival, claimant.in_line_since);
    });
    if (evicts && all_rivals([](const Seat& rival) { return rival.stage == Stage::asleep; })) {
      grant(claimant);
    }
    for (const EngineId rival : claimant.rivals) {
      passed_over[rival] = true;
      evicted[rival] = evicted[rival] || evicts;
    }
  }
  std::erase_if(line_, [this](EngineId id) { return seats_[id].is_loaded(); });
  drain(evicted);
}

// No drain is called off as another begins: the requests that the new one turns away may need it,
// and the two would swap for ever.
void Turns::drain(const std::vector<bool>& evicted) {
  const auto ids = std::views::iota(EngineId{0}, seats_.size());
  const bool begins = std::ranges::any_of(
      ids, [&](EngineId id) { return evicted[id] && stage(id) == Stage::holding; });
  for (const EngineId id : ids) {
    Seat& seat = seats_[id];
    if (!seat.is_loaded()) {
      continue;
    }
    if (evicted[id] && !seat.busy) {
      vacate(seat, seat.health == Health::loading ? Cause::stalled : Cause::rival);
    } else if (evicted[id] || !begins) {
      seat.stage = evicted[id] ? Stage::draining : Stage::holding;
    } else if (seat.stage == Stage::draining) {
      deadline_ = now_;
    }
  }
}

// It waits for a rival that is on its way out, and gives up for one that has a use.
void Turns::preload(EngineId id) {
  Seat& seat = seats_[id];
  if (!seat.preloading || !seat.is_available()) {
    return;
  }
  if (is_free(id)) {
    grant(seat);
  } else {
    seat.preloading = std::ranges::none_of(seat.rivals, [this](EngineId rival) {
      return seats_[rival].is_loaded() || in_line(rival);
    });
  }
}

bool Turns::is_due(const Seat& holder, Time awaited_since) {
  if (holder.stage != Stage::holding || holder.health == Health::failed) {
    return true;
  }
  if (!holder.up_since) {
    return reached(after(std::max(holder.held_since, awaited_since), holder.patience));
  }
  if (holder.wanted_since && holder.wanted_since <= holder.up_since) {
    return false;
  }
  return reached(after(*holder.up_since, tenure * holder.load_time)) ||
         has_idled(holder, grace * holder.load_time);
}

bool Turns::has_idled(const Seat& seat, Seconds time) {
  return !seat.busy && !seat.wanted_since && reached(after(seat.last_use, time));
}

bool Turns::is_free(EngineId id) const {
  return std::ranges::all_of(seats_[id].rivals, [this](EngineId rival) {
    return stage(rival) == Stage::asleep && !in_line(rival);
  });
}

bool Turns::in_line(EngineId id) const {
  return std::ranges::find(line_, id) != line_.end();
}

void Turns::grant(Seat& seat) const {
  seat.timed = seat.stage == Stage::asleep;
  seat.stage = Stage::holding;
  seat.health = Health::loading;
  seat.held_since = seat.last_use = now_;
  seat.up_since.reset();
}

void Turns::vacate(Seat& seat, Cause cause) const {
  seat.stage = Stage::vacating;
  seat.cause = cause;
  seat.preloading = false;
  if (cause == Cause::stalled) {
    seat.health = Health::failed;
    seat.patience *= 2;
  }
  if (seat.health == Health::failed) {
    seat.rests_until = after(now_, seat.rest);
    seat.rest = std::min(2 * seat.rest, longest_rest);
  }
}

// If not, the caller is to decide again then.
bool Turns::reached(Time time) {
  deadline_ = time > now_ ? std::min(deadline_, time) : deadline_;
  return time <= now_;
}

}  // namespace headgate::router
