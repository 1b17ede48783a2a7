#include "cli/doctor/memory.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/plan.h"
#include "hub/hub.h"

namespace headgate::doctor {
namespace {

struct Room {
  std::vector<engine::Card> cards;
  std::size_t host_bytes = 0;
};

Room free_room(const Machine& machine) {
  return {{machine.cards.begin(), machine.cards.end()}, machine.free_host_bytes};
}

Room whole_room(const Machine& machine) {
  Room room{{machine.cards.begin(), machine.cards.end()}, machine.host_bytes};
  for (engine::Card& card : room.cards) {
    card.free_bytes = card.memory_bytes;
  }
  return room;
}

// What holds the memory is often the very engine in question, so that is no more than a warning.
template <class Fit>
Findings fit_in(const Machine& machine, const std::string& subject, const Fit& fit) {
  try {
    return fit(free_room(machine));
  } catch (const engine::DoesNotFit& error) {
    Finding tight = from_error(Level::problem, subject, error.what(), "Choose a smaller model");
    try {
      fit(whole_room(machine));
    } catch (const engine::DoesNotFit&) {
      return {tight};
    }
    return {{Level::warning, subject, "it would fit if all memory were free, but now " + tight.text,
             "If Headgate already runs it, all is well. Otherwise free the memory, or: " +
                 tight.advice}};
  }
}

Finding unreadable(const std::string& subject, const std::exception& error) {
  const bool absent = dynamic_cast<const hub::Error*>(&error) != nullptr;
  return from_error(Level::problem, subject, error.what(),
                    absent ? "Check the model's name or path"
                           : "Check that its files are whole, and of a kind in docs/models.md");
}

std::optional<Finding> unusable_device(const Machine& machine, const config::Engine& entry) {
  for (const std::string& device : entry.devices) {
    const auto card = std::ranges::find(machine.cards, device, cli::device_of);
    if (device != "cpu" && card == machine.cards.end()) {
      return Finding{Level::problem, "engine " + entry.name,
                     fmt::format("there is no {}: CUDA sees {} card(s), numbered from 0", device,
                                 machine.cards.size()),
                     "Mend what is found above, or change its `devices`"};
    }
    if (device != "cpu" && card->compute_capability < engine::least_compute_capability) {
      return Finding{Level::problem, "engine " + entry.name, device + " is too old for it",
                     "Change its `devices`"};
    }
  }
  return std::nullopt;
}

Findings describe(const config::Engine& entry, const engine::MemoryPlan& plan, int model_context) {
  const std::string subject = "engine " + entry.name;
  std::string text =
      fmt::format("on {} it takes up to {}.", fmt::join(entry.devices, ", "), plan.describe());
  for (const std::string& note : plan.notes) {
    text += "\n" + note;
  }
  Findings findings{{Level::ok, subject, text}};
  if (!entry.settings.context &&
      plan.capacity.context < std::min(cli::useful_context, model_context)) {
    findings.push_back({Level::warning, subject, "that context is short for a coding agent",
                        "Set `kv_cache: q8`, lower `max_concurrency`, or take a smaller model"});
  }
  return findings;
}

bool loaded_together(const config::Engine& one, const config::Engine& other) {
  return one.is_child() && other.is_child() && !config::take_turns(one, other) &&
         config::share_a_device(one, other);
}

class EngineFitter {
 public:
  EngineFitter(const Machine& machine, const std::vector<config::Engine>& engines)
      : machine_(machine), engines_(engines), taken_(engines.size()) {}

  // In the order of the engines: each finds the memory that earlier ones have left.
  Findings fit(std::size_t index) {
    const config::Engine entry = cli::with_files(engines_[index], hub::find);
    const engine::OpenProgram open(cli::options_of(entry));
    const auto sharers = std::ranges::count_if(engines_, [&](const config::Engine& other) {
      return other.name == entry.name || loaded_together(entry, other);
    });
    return fit_in(machine_, "engine " + entry.name, [&](Room room) {
      for (std::size_t earlier = 0; earlier < index; ++earlier) {
        if (loaded_together(entry, engines_[earlier])) {
          take(earlier, room);
        }
      }
      const engine::MemoryPlan plan =
          cli::plan_engine(entry, open.program(), room.cards, room.host_bytes, sharers);
      taken_[index] = plan.bytes();
      return describe(entry, plan, open.program().weights.spec().context);
    });
  }

 private:
  void take(std::size_t index, Room& room) const {
    const std::vector<std::string>& devices = engines_[index].devices;
    for (const std::string& device : devices) {
      const auto card = std::ranges::find(room.cards, device, cli::device_of);
      std::size_t& free = card != room.cards.end() ? card->free_bytes : room.host_bytes;
      free -= std::min(free, taken_[index] / devices.size());
    }
  }

  const Machine& machine_;
  const std::vector<config::Engine>& engines_;
  std::vector<std::size_t> taken_;  // bytes, by engine
};

}  // namespace

Findings fit_engines(const Machine& machine, const std::vector<config::Engine>& engines) {
  Findings findings;
  EngineFitter fitter(machine, engines);
  for (std::size_t index = 0; index < engines.size(); ++index) {
    const config::Engine& entry = engines[index];
    if (!entry.is_child()) {
      continue;
    }
    try {
      const std::optional<Finding> unusable = unusable_device(machine, entry);
      std::ranges::move(unusable ? Findings{*unusable} : fitter.fit(index),
                        std::back_inserter(findings));
    } catch (const std::exception& error) {
      findings.push_back(unreadable("engine " + entry.name, error));
    }
  }
  return findings;
}

Findings fit_model(const Machine& machine, const cli::Selection& selection,
                   std::vector<config::Engine>& engines) {
  if (machine.hung || !machine.cuda_failure.empty()) {
    return {{Level::problem, "plan", "there is none while CUDA does not work",
             "Mend the driver, or pass --cpu"}};
  }
  try {
    const cli::PlanRequest request = cli::plan_request(selection, hub::find);
    const engine::OpenProgram open(
        cli::options_of({.checkpoint = request.checkpoint, .settings = request.settings}));
    return fit_in(machine, "plan", [&](const Room& room) {
      const cli::Plan plan = make_plan(request, open.program(), room.cards, room.host_bytes);
      engines = plan.engines;
      return Findings{{Level::ok, "plan", "the model fits.\n" + plan.text}};
    });
  } catch (const std::exception& error) {
    return {unreadable("plan", error)};
  }
}

Findings fit_host_caches(const Machine& machine, const std::vector<config::Engine>& engines) {
  return fit_in(machine, "host cache", [&](const Room& room) {
    cli::check_host_caches(engines, room.host_bytes);
    return Findings();
  });
}

}  // namespace headgate::doctor
