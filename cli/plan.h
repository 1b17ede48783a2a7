// Chooses the engines for `headgate serve MODEL` from the hardware.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "config/config.h"
#include "engines/common/cuda/module.h"
#include "engines/common/model/weights.h"
#include "engines/common/runtime/policy.h"

namespace headgate::cli {

struct PlanRequest {
  std::string model;
  std::filesystem::path checkpoint;
  std::string quantize;
  std::string plan;  // "split", "joined", or empty to choose
  bool cpu = false;  // ignore the cards
};

struct Plan {
  std::vector<config::Engine> engines;
  std::string text;  // for people: each engine's device and the context that it gives
};

// With no card, both engines share the host's memory. Throws if nothing holds the model.
Plan make_plan(const PlanRequest& request, const engine::ModelWeights& weights,
               std::span<const engine::Card> cards, std::size_t free_host_bytes);

// Plans for this machine, and prints the plan.
std::vector<config::Engine> plan_engines(const PlanRequest& request);

const engine::Policy& policy_of(config::EngineType type);

}  // namespace headgate::cli
