// From a checkpoint's path to an engine that can serve: open, plan the memory, test the device,
// load.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "engines/common/checkpoint/checkpoint.h"
#include "engines/common/runtime/memory_plan.h"
#include "engines/common/runtime/policy.h"
#include "engines/protocol/engine.h"

namespace headgate::engine {

struct EngineOptions {
  std::filesystem::path checkpoint;
  Quantize quantize = Quantize::none;
  std::string device = "cpu";
  int cpu_engines = 1;  // that share the host's memory
  std::filesystem::path core_board;
  std::optional<int> context;
  std::optional<int> max_concurrency;
};

MemoryDemand demand_of(const Policy& policy, const EngineOptions& options, std::size_t free_bytes);

// Logs the memory plan before it loads.
std::unique_ptr<protocol::Engine> start_engine(const Policy& policy, const EngineOptions& options);

}  // namespace headgate::engine
