// Chooses the engines for `headgate serve MODEL` and `headgate engine MODEL` from the hardware.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "config/config.h"
#include "engines/common/cuda/module.h"
#include "engines/common/runtime/start.h"

namespace headgate::cli {

// A context that is shorter is too short for an agent.
inline constexpr int useful_context = 32768;

struct PlanRequest {
  std::string model;
  std::filesystem::path checkpoint;
  config::Settings settings;  // for every engine
  // "split", "joined", or empty to choose. For a single engine: its type, or "one" to choose.
  std::string plan;
  bool cpu = false;  // ignore the cards
  config::Residency residency;
};

struct Plan {
  std::vector<config::Engine> engines;
  std::string text;  // for people: each engine's devices and context, and the other plan's
};

// With no card, the engines share the host's memory. Throws if nothing holds the model.
Plan make_plan(const PlanRequest& request, const engine::Program& program,
               std::span<const engine::Card> cards, std::size_t free_host_bytes);

// How an engine would divide the memory of its devices, which must be among `cards` unless they are
// the CPU. `sharers` are the engines on them, this one included. Throws engine::DoesNotFit.
engine::MemoryPlan plan_engine(const config::Engine& entry, const engine::Program& program,
                               std::span<const engine::Card> cards, std::size_t free_host_bytes,
                               int sharers = 1);

// Engines start together, so each would find room for its own host cache. Those that take turns
// never hold theirs at once. Throws engine::DoesNotFit.
void check_host_caches(const std::vector<config::Engine>& engines, std::size_t free_host_bytes);

std::string device_of(const engine::Card& card);  // "cuda:0"

// Whether two cards belong in one engine.
bool alike(const engine::Card& one, const engine::Card& other);

// The largest first; among equals, in the order of the cards.
std::vector<std::vector<engine::Card>> groups_of_like(const std::vector<engine::Card>& cards);

// Plans for this machine, and prints the plan.
std::vector<config::Engine> plan_engines(const PlanRequest& request);

// From the configuration's terms to the engines'. The checkpoint and the drafter are paths by now.
const engine::Policy& policy_of(config::EngineType type);
engine::EngineOptions options_of(const config::Engine& engine);

}  // namespace headgate::cli
