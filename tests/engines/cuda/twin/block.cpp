#include "tests/engines/cuda/twin/block.h"

#include <boost/context/detail/fcontext.hpp>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>

#include "tests/engines/cuda/twin/sabotage.h"

namespace headgate::twin {
namespace {

// Boost's bare switch: its fiber class unwinds an abandoned stack, and hides the moments that
// AddressSanitizer must be told of.
namespace context = boost::context::detail;

constexpr int warp_lanes = 32;
// Not a power of two, so that the tops of the stacks do not share cache sets.
constexpr std::size_t stack_bytes = 65 * 1024 + 192;

struct Stack {
  const void* bottom = nullptr;
  std::size_t bytes = 0;
  context::fcontext_t resume = nullptr;
};

enum class State : std::uint8_t { ready, at_collective, at_barrier, done };

// Fibers outlive their block: starting one costs far more than resuming it.
struct Thread {
  std::unique_ptr<std::byte[]> memory = std::make_unique_for_overwrite<std::byte[]>(stack_bytes);
  Stack stack{memory.get(), stack_bytes};
  State state = State::done;
  Site site;
  void (*operation)(Lanes) = nullptr;
  void* operands = nullptr;
  Copies copies;
};

std::vector<Thread> threads;
Thread* running = nullptr;
Stack scheduler;
const std::function<void()>* kernel = nullptr;
std::span<std::byte> shared;
std::string failure;
std::minstd_rand order(1);

// Called first on arriving from `from`.
void arrive([[maybe_unused]] void* fake_stack, Stack& from, context::transfer_t transfer) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(fake_stack, &from.bottom, &from.bytes);
#endif
  from.resume = transfer.fctx;
}

// Returns when `other` switches back.
void switch_to(Stack& other) {
  void* fake_stack = nullptr;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&fake_stack, other.bottom, other.bytes);
#endif
  const context::transfer_t transfer = context::jump_fcontext(other.resume, nullptr);
  arrive(fake_stack, other, transfer);
}

void pause(State state) {
  running->state = state;
  switch_to(scheduler);
}

void thread_main(context::transfer_t transfer) {
  arrive(nullptr, scheduler, transfer);
  while (true) {
    (*kernel)();
    pause(State::done);
  }
}

void reset(Thread& thread) {
  // A new fiber, or one that a fault left inside a kernel.
  if (thread.stack.resume == nullptr || thread.state != State::done) {
    ASAN_UNPOISON_MEMORY_REGION(thread.memory.get(), stack_bytes);
    thread.stack.resume =
        context::make_fcontext(thread.memory.get() + stack_bytes, stack_bytes, thread_main);
  }
  thread.state = State::ready;
  thread.copies.pending.clear();
  thread.copies.committed_groups = 0;
}

// Whether all wait at one site or all are done. If not, they would hang a card or mix up its data.
bool agree(std::span<const Thread> group, const char* name) {
  const Thread& first = group.front();
  const auto stray = std::ranges::find_if(group, [&](const Thread& thread) {
    return thread.state != first.state ||
           (thread.state != State::done && thread.site.line() != first.site.line());
  });
  if (stray == group.end()) {
    return true;
  }
  const auto where = [](const Thread& thread) {
    return thread.state == State::done ? "the kernel's end" : name_of(thread.site);
  };
  failure = std::string("deadlock: threads of one ") + name + " are at " + where(first) +
            " and at " + where(*stray);
  return false;
}

std::vector<int> shuffled(std::size_t count) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::shuffle(indices, order);
  return indices;
}

// Up to the next barrier. False on a failure.
bool run_warp(int index) {
  const std::span warp = std::span(threads).subspan(index * warp_lanes, warp_lanes);
  std::vector<int> lanes = shuffled(warp_lanes);
  std::array<void*, warp_lanes> operands{};
  while (true) {
    for (const int lane : lanes) {
      running = &warp[lane];
      place.thread.x = index * warp_lanes + lane;
      switch_to(running->stack);
      if (!failure.empty()) {
        return false;
      }
      operands[lane] = running->operands;
    }
    if (!agree(warp, "warp")) {
      return false;
    }
    if (running->state != State::at_collective) {
      return true;
    }
    running->operation(operands);
    std::ranges::reverse(lanes);
  }
}

bool run_block(int count) {
  const std::span block = std::span(threads).first(count);
  std::ranges::for_each(block, reset);
  std::ranges::fill(shared, poison);
  while (block.front().state != State::done) {
    if (!std::ranges::all_of(shuffled(count / warp_lanes), run_warp) || !agree(block, "block")) {
      return false;
    }
  }
  return true;
}

struct Shuffle {
  std::uint64_t value;
  int source_lane;
  std::uint64_t result;
};

void exchange_values(Lanes lanes) {
  for (void* operands : lanes) {
    Shuffle& own = *static_cast<Shuffle*>(operands);
    own.result = static_cast<Shuffle*>(lanes[own.source_lane])->value;
  }
}

}  // namespace

std::string run_grid(Extent grid, int block_threads, std::size_t shared_bytes,
                     const std::function<void()>& thread) {
  threads.resize(std::max<std::size_t>(threads.size(), block_threads));
  std::vector<std::byte> memory(shared_bytes);  // exact, so AddressSanitizer sees an overrun
  shared = memory;
  kernel = &thread;
  failure.clear();
  place = {.thread = {0, 0, 0}, .block_size = Extent(block_threads), .grid_size = grid};
  for (const unsigned block : shuffled(std::size_t{grid.x} * grid.y * grid.z)) {
    place.block = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    if (!run_block(block_threads)) {
      break;
    }
  }
  return failure;
}

std::span<std::byte> shared_memory() {
  return shared;
}

void fault(const char* what) {
  failure = what;
  pause(State::ready);
  std::abort();
}

void barrier(Site site) {
  if (!sabotaged(Sabotage::barrier, site)) {
    running->site = site;
    pause(State::at_barrier);
  }
}

void collective(void (*operation)(Lanes), void* operands, Site site) {
  running->operation = operation;
  running->operands = operands;
  running->site = site;
  pause(State::at_collective);
}

std::uint64_t shuffle(unsigned mask, std::uint64_t value, int source_lane, Site site) {
  if (mask != 0xFFFFFFFFU || source_lane < 0 || source_lane >= warp_lanes) {
    fault("a shuffle takes the whole warp, and a lane from 0 to 31");
  }
  Shuffle operands{value, source_lane, 0};
  collective(exchange_values, &operands, site);
  return operands.result;
}

Copies& copies() {
  return running->copies;
}

}  // namespace headgate::twin
