#include "engines/common/device/host_limits.h"

#include <gtest/gtest.h>

#include "tests/folder.h"

namespace headgate::engine {
namespace {

// The kernel's files as a service of systemd sees them.
class HostLimits : public testing::Test {
 protected:
  HostLimits() {
    std::filesystem::create_directories(root / "proc/self");
    std::filesystem::create_directories(root / "sys/fs/cgroup/system.slice/own.service");
    root.write("proc/self/cgroup", "0::/system.slice/own.service\n");
    root.write("proc/meminfo", "MemTotal:   16 kB\nMemFree:   1 kB\nMemAvailable:   8 kB\n");
    root.write("sys/fs/cgroup/system.slice/own.service/cpu.max", "max 100000\n");
    root.write("sys/fs/cgroup/system.slice/own.service/memory.max", "max\n");
  }

  const Folder root;
};

TEST_F(HostLimits, TheLeastQuotaOfAnyGroupBoundsTheCores) {
  EXPECT_EQ(cores_within_quota(8, root.path()), 8);
  root.write("sys/fs/cgroup/cpu.max", "600000 100000\n");
  EXPECT_EQ(cores_within_quota(8, root.path()), 6);
  root.write("sys/fs/cgroup/system.slice/own.service/cpu.max", "350000 100000\n");
  EXPECT_EQ(cores_within_quota(8, root.path()), 3);
  EXPECT_EQ(cores_within_quota(2, root.path()), 2);
  root.write("sys/fs/cgroup/system.slice/cpu.max", "50000 100000\n");
  EXPECT_EQ(cores_within_quota(8, root.path()), 1);
}

TEST_F(HostLimits, AGroupsLimitBoundsFreeMemoryAndItsFilePagesAreFree) {
  EXPECT_EQ(free_host_bytes(root.path()), 8192U);
  root.write("sys/fs/cgroup/system.slice/memory.max", "5000\n");
  root.write("sys/fs/cgroup/system.slice/memory.stat", "anon 1000\nfile 3000\n");
  EXPECT_EQ(free_host_bytes(root.path()), 4000U);
}

}  // namespace
}  // namespace headgate::engine
