#include "engines/common/device/host_limits.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

namespace headgate::engine {
namespace {

// The number after `label` in one of the kernel's tables; with no label, the file's first word.
std::optional<std::size_t> read_number(const std::filesystem::path& path,
                                       const std::string& label = {}) {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) {
  }
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// The folders of this process's group and of those above it.
std::vector<std::filesystem::path> control_groups(const std::filesystem::path& root) {
  std::vector<std::filesystem::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::")) {
      std::filesystem::path folder = root / "sys/fs/cgroup";
      for (const auto& part : std::filesystem::path("." + line.substr(3))) {
        folders.push_back(folder /= part);
      }
    }
  }
  return folders;
}

}  // namespace

// A group's file pages do not count as used: the kernel gives them up on demand.
std::size_t free_host_bytes(const std::filesystem::path& root) {
  std::size_t room = read_number(root / "proc/meminfo", "MemAvailable:").value() * 1024;
  for (const std::filesystem::path& folder : control_groups(root)) {
    if (const auto limit = read_number(folder / "memory.max")) {
      const std::size_t used = read_number(folder / "memory.stat", "anon").value_or(0);
      room = std::min(room, *limit - std::min(*limit, used));
    }
  }
  return room;
}

int cores_within_quota(int cores, const std::filesystem::path& root) {
  for (const std::filesystem::path& folder : control_groups(root)) {
    std::int64_t quota = 0;
    std::int64_t period = 0;
    if (std::ifstream(folder / "cpu.max") >> quota >> period) {
      cores = static_cast<int>(std::min<std::int64_t>(cores, quota / period));
    }
  }
  return std::max(1, cores);
}

}  // namespace headgate::engine
