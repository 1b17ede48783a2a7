// The gateway: one endpoint in front of the engines and clouds of a configuration.
#pragma once

#include <filesystem>

#include "config/config.h"

namespace headgate::gateway {

// Serves until SIGINT or SIGTERM, then stops its engines and returns. Each engine's checkpoint is a
// path on disk, and `executable` is the program whose `worker` command runs one. Throws if it
// cannot start.
void serve(const config::Config& config, const std::filesystem::path& executable);

}  // namespace headgate::gateway
