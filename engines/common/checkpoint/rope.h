// RoPE's frequencies under each scaling, by the formulas of transformers.
#pragma once

#include <cstdint>
#include <optional>

#include "engines/common/model/spec.h"

namespace headgate::engine {

struct Rope {
  enum class Scaling : std::uint8_t { none, linear, llama3, yarn };

  double theta = 0;
  Scaling scaling = Scaling::none;
  double factor = 1;
  double original_context = 0;
  // Llama 3 and YaRN. Pairs that turn fewer than `slow_turns` times in the original context are
  // slowed by `factor`, those that turn more than `fast_turns` are kept, and the rest are blended.
  double slow_turns = 1;
  double fast_turns = 32;
  bool truncate = true;                    // YaRN: the blend starts and ends at whole pairs
  std::optional<double> attention_factor;  // YaRN: instead of yarn_scale(factor, 1)
};

double yarn_scale(double factor, double weight);

// Sets the frequencies and their scale, from spec.attention.rotary_size. YaRN also extends the
// context to `factor` times the original.
void apply_rope(const Rope& rope, ModelSpec& spec);

}  // namespace headgate::engine
