// Lists the cards, and measures how fast the first copies its own memory: the limit that
// bench/gpu.sh holds decode against.
#include <fmt/core.h>

#include <chrono>

#include "engines/common/cuda/module.h"

namespace {

using namespace headgate::engine;

// Bytes read and written in a second. The buffers are far larger than any card's cache.
double copy_rate(Device& device) {
  constexpr std::size_t bytes = std::size_t{1} << 30;
  constexpr int copies = 50;
  const Buffer from = device.allocate(bytes);
  const Buffer to = device.allocate(bytes);
  const auto time_copies = [&] {
    const auto start = std::chrono::steady_clock::now();
    for (int copy = 0; copy < copies; ++copy) {
      device.copy(to.get(), from.get(), bytes);
    }
    download(device, floats(to), 1);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  time_copies();  // raises the clocks
  return 2.0 * bytes * copies / time_copies();
}

}  // namespace

int main() {
  try {
    for (const Card& card : list_cards()) {
      fmt::print("cuda:{} {}, sm_{}, {} of {} MiB free, rated at {:.0f} GB/s\n", card.ordinal,
                 card.name, card.compute_capability, card.free_bytes >> 20, card.memory_bytes >> 20,
                 card.memory_bandwidth / 1e9);
    }
    fmt::print("copy rate {:.0f} GB/s\n", copy_rate(*open_cuda_device(0)) / 1e9);
  } catch (const std::exception& error) {
    fmt::print(stderr, "copy_rate: {}\n", error.what());
    return 1;
  }
}
