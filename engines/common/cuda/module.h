// NVIDIA cards, for a program that is not linked with CUDA. The CUDA device lives in
// libheadgate_cuda.so, which is loaded only where there is a card.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engines/common/device/device.h"

namespace headgate::engine {

inline constexpr int least_compute_capability = 80;

struct Card {
  int ordinal = 0;  // the N of cuda:N
  std::string name;
  std::size_t memory_bytes = 0;
  std::size_t free_bytes = 0;   // all of the memory where the driver does not say
  int compute_capability = 0;   // 86 for 8.6
  double memory_bandwidth = 0;  // bytes a second, from the memory's clock and bus width
};

// Where to look for cards and for the module.
struct CudaPaths {
  std::filesystem::path root = "/";  // holds dev/ and sys/
  std::filesystem::path module;      // empty: libheadgate_cuda.so beside the executable
};

// Empty where the machine has no NVIDIA card, or CUDA_VISIBLE_DEVICES hides them all. Where there
// is a card but no working driver or no module, it throws with the fix. It creates no CUDA context.
std::vector<Card> list_cards(const CudaPaths& paths = {});

std::unique_ptr<Device> open_cuda_device(int ordinal, const CudaPaths& paths = {});

// What the module exports, under the name `headgate_cuda_module`.
struct CudaModule {
  std::vector<Card> (*list_cards)();
  std::unique_ptr<Device> (*open)(int ordinal);
};

}  // namespace headgate::engine
