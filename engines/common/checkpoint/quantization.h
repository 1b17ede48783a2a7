// What quantization_config says about the matrices of a safetensors checkpoint.
//
// The makers' tools assign schemes to modules by name patterns, each tool by its own rules, and the
// names need not be those in the file. So we collect the schemes only: the shapes of a module's
// tensors tell which one it uses.
#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <set>

#include "engines/common/checkpoint/settings.h"

namespace headgate::engine {

struct Scheme {
  static constexpr int all = 1 << 30;

  bool floating = false;  // FP8 or FP4, rather than integers
  int bits = 0;
  int rows = 1;  // this many rows and columns share a scale
  int columns = all;
  bool symmetric = true;

  auto operator<=>(const Scheme&) const = default;
};

struct Quantization {
  enum class Packing : std::uint8_t {
    rows,  // compressed-tensors, FP8 and ModelOpt
    gptq,
    awq,
  };

  Packing packing = Packing::rows;
  bool zeros_less_one = false;  // the first GPTQ format
  std::set<Scheme> schemes;     // empty if nothing is quantised
};

Quantization read_quantization(const std::filesystem::path& folder, const Settings& config);

}  // namespace headgate::engine
