// headgate doctor: looks at the machine, the plan and the upstreams, and says what to do.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "cli/commands.h"
#include "cli/doctor/judge.h"
#include "cli/doctor/memory.h"
#include "cli/plan.h"
#include "cli/terminal.h"

namespace headgate::cli {
namespace {

using namespace doctor;

// Shows findings as they come, since some take seconds.
class Report {
 public:
  void add(const Findings& findings) {
    show(to_text(findings));
    problems_ += std::ranges::count(findings, Level::problem, &Finding::level);
    warnings_ += std::ranges::count(findings, Level::warning, &Finding::level);
  }

  // Gives the exit status.
  int close(bool strict) const {
    show(fmt::format("\n{} problem{}, {} warning{}.\n", problems_, problems_ == 1 ? "" : "s",
                     warnings_, warnings_ == 1 ? "" : "s"));
    return problems_ > 0 || (strict && warnings_ > 0) ? EXIT_FAILURE : EXIT_SUCCESS;
  }

 private:
  std::ptrdiff_t problems_ = 0;
  std::ptrdiff_t warnings_ = 0;
};

// A bad file is one problem among others.
config::Config read_config(const Selection& selection, Report& report) {
  if (!selection.file) {
    return {};
  }
  try {
    config::Config config = config::load(*selection.file);
    report.add({{Level::ok, "configuration", *selection.file + " is valid"}});
    return config;
  } catch (const config::Error& error) {
    report.add({from_error(Level::problem, "configuration", error.what(), "Correct the file")});
    return {};
  }
}

bool needs_cards(const std::vector<config::Engine>& engines) {
  return engines.empty() || std::ranges::any_of(engines, [](const config::Engine& engine) {
           return engine.is_child() && engine.devices.front() != "cpu";
         });
}

// Without engines, the cards that a plan could join.
std::vector<Group> find_groups(const Machine& machine, const std::vector<config::Engine>& engines) {
  std::vector<engine::Card> usable(machine.cards.begin(), machine.cards.end());
  std::erase_if(usable, [](const engine::Card& card) {
    return card.compute_capability < engine::least_compute_capability;
  });
  std::vector<std::vector<engine::Card>> sets;
  for (const config::Engine& entry : engines) {
    std::ranges::copy_if(usable, std::back_inserter(sets.emplace_back()), [&](const auto& card) {
      return entry.is_child() && std::ranges::count(entry.devices, device_of(card)) > 0;
    });
  }
  std::vector<Group> groups;
  for (const std::vector<engine::Card>& cards : engines.empty() ? groups_of_like(usable) : sets) {
    Group group;
    for (const engine::Card& card : cards) {
      group.name += (group.name.empty() ? "" : " + ") + device_of(card);
      group.cards.push_back(card.ordinal);
    }
    if (cards.size() > 1 && std::ranges::count(groups, group.cards, &Group::cards) == 0) {
      groups.push_back(std::move(group));
    }
  }
  return groups;
}

void examine_upstreams(const config::Config& config, std::chrono::milliseconds patience,
                       Report& report) {
  const Upstreams facts = inspect_upstreams(config, patience);
  for (std::size_t index = 0; index < config.engines.size(); ++index) {
    const config::Engine& engine = config.engines[index];
    if (engine.type == config::EngineType::remote) {
      report.add(judge_box(engine, facts.boxes[index]));
    } else if (engine.type == config::EngineType::openai) {
      report.add(judge_server(engine, facts.servers[index]));
    }
  }
  for (std::size_t index = 0; index < config.cloud.size(); ++index) {
    report.add(judge_cloud(config.cloud[index], facts.clouds[index]));
  }
}

}  // namespace

void diagnose(const DoctorOptions& options) {
  const Selection& selection = options.selection;
  const auto patience = std::chrono::ceil<std::chrono::milliseconds>(options.timeout);
  Report report;
  const config::Config config = read_config(selection, report);
  refuse_conflict(selection, config);

  const Machine machine = inspect_machine(!selection.cpu, patience);
  report.add({judge_host(machine)});
  report.add(selection.cpu ? Findings() : judge_driver(machine, needs_cards(config.engines)));

  std::vector<config::Engine> engines = config.engines;
  const Findings memory = selection.model.empty() ? fit_engines(machine, engines)
                                                  : fit_model(machine, selection, engines);
  std::vector<Group> groups = find_groups(machine, engines);
  for (Group& group : groups) {
    group.trial = try_group(machine, group, patience);
  }
  report.add(judge_cards(machine, groups));
  for (const Group& group : groups) {
    report.add(judge_group(machine, group));
  }
  report.add(memory);
  report.add(fit_host_caches(machine, engines));
  if (!selection.file && selection.model.empty()) {
    report.add({{Level::note, "plan", "no model was named",
                 "Add MODEL or --config FILE, to see whether it fits"}});
  }
  examine_upstreams(config, patience, report);

  // The handlers that run at an ordinary exit would wait for a driver that hangs.
  std::quick_exit(report.close(options.strict));
}

}  // namespace headgate::cli
