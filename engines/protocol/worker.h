// An engine's side of the protocol: the loop that a worker process runs.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "engines/protocol/engine.h"

namespace headgate::protocol {

// Waits at `socket` for the gateway, loads the engine, says Hello, and runs steps until the gateway
// goes away. Everything happens on the calling thread, so no thread of ours competes with the
// engine's for a core: a step costs one write and a poll. An exception from `load` or from the
// engine reaches the gateway as a Failure, and is then rethrown.
void serve_engine(const std::filesystem::path& socket,
                  const std::function<std::unique_ptr<Engine>()>& load);

}  // namespace headgate::protocol
