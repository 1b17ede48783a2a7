// What the machine, and this process's version 2 control groups, leave to it. A limit on a group
// above its own counts too. `root` holds proc/ and sys/.
#pragma once

#include <cstddef>
#include <filesystem>

namespace headgate::engine {

// What it may still take.
std::size_t free_host_bytes(const std::filesystem::path& root = "/");

// How many of `cores` its quota of CPU time keeps busy: one at least.
int cores_within_quota(int cores, const std::filesystem::path& root = "/");

}  // namespace headgate::engine
