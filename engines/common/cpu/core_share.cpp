#include "engines/common/cpu/core_share.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <system_error>

#include "engines/common/device/host_limits.h"

namespace headgate::engine::cpu {
namespace {

using namespace std::chrono_literals;

constexpr int slot_count = 16;
constexpr std::size_t board_bytes = slot_count * 64;

// How long a claim lasts if its process dies in a loop, and how long it bridges the gap to the
// next.
constexpr std::chrono::nanoseconds longest_loop = 2s;
constexpr std::chrono::nanoseconds longest_gap = 5ms;

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool try_lock(int file, int slot) {
  const flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
  return fcntl(file, F_OFD_SETLK, &lock) == 0;
}

}  // namespace

int usable_cores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) {
      std::string siblings = std::to_string(cpu);
      std::ifstream("/sys/devices/system/cpu/cpu" + siblings + "/topology/core_cpus_list") >>
          siblings;
      cores.insert(siblings);
    }
  }
  return cores_within_quota(static_cast<int>(cores.size()));
}

int part_of_cores(int cores, int index, int takers) {
  return std::max(1, cores / takers + (index < cores % takers ? 1 : 0));
}

std::shared_ptr<CoreShare> CoreShare::of_this_process(const std::filesystem::path& board) {
  static std::mutex mutex;
  static std::map<std::filesystem::path, std::weak_ptr<CoreShare>> shares;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<CoreShare> share = shares[board].lock();
  if (!share) {
    share = std::make_shared<CoreShare>(board);
    shares[board] = share;
  }
  return share;
}

CoreShare::CoreShare(const std::filesystem::path& board) {
  if (board.empty()) {
    return;
  }
  file_ = open(board.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file_ < 0) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), "cannot open " + board.string());
  }
  while (own_ < slot_count && !try_lock(file_, own_)) {
    ++own_;
  }
  void* memory = own_ < slot_count && ftruncate(file_, board_bytes) == 0
                     ? mmap(nullptr, board_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) {
    const int error = errno;
    close(file_);
    throw std::system_error(error, std::generic_category(),
                            "cannot share the CPU through " + board.string() + " (at most " +
                                std::to_string(slot_count) + " engines can)");
  }
  slots_ = static_cast<Slot*>(memory);
}

CoreShare::~CoreShare() {
  if (slots_ != nullptr) {
    munmap(slots_, board_bytes);
    close(file_);
  }
}

int CoreShare::begin_work(int cores) {
  if (slots_ == nullptr) {
    return cores;
  }
  const std::int64_t time = now();
  slots_[own_].busy_until.store(time + longest_loop.count(), std::memory_order_relaxed);
  int busy = 1;
  int ahead = 0;
  for (int slot = 0; slot < slot_count; ++slot) {
    if (slot != own_ && slots_[slot].busy_until.load(std::memory_order_relaxed) > time) {
      ++busy;
      ahead += slot < own_ ? 1 : 0;
    }
  }
  return part_of_cores(cores, ahead, busy);
}

void CoreShare::end_work() {
  if (slots_ != nullptr) {
    slots_[own_].busy_until.store(now() + longest_gap.count(), std::memory_order_relaxed);
  }
}

}  // namespace headgate::engine::cpu
