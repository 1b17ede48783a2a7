// The randomness of sampling: a pure function of seed, position and token, the same on every
// device. A token's Gumbel noise is −log(−log(uniform_noise(key, token))).
#pragma once

#include <cstdint>

namespace headgate::engine {

// The SplitMix64 finaliser.
constexpr std::uint64_t mix_bits(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

inline constexpr std::uint64_t golden_step = 0x9E3779B97F4A7C15ULL;

constexpr std::uint64_t noise_key(std::uint64_t seed, int position) {
  return mix_bits(mix_bits(seed + golden_step) + golden_step * position);
}

// In [2⁻²⁴, 1 − 2⁻²⁴], so the Gumbel noise lies between −2.82 and 16.64.
constexpr float uniform_noise(std::uint64_t key, int token) {
  const auto bits = static_cast<std::uint32_t>(mix_bits(key + golden_step * (token + 1)) >> 41);
  return (static_cast<float>(bits) + 0.5F) * 0x1p-23F;
}

// A token this far below the best in log-probability can never be drawn.
inline constexpr float noise_range = 19.5F;

}  // namespace headgate::engine
