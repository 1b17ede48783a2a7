// Exact scalar conversions between float and the narrow formats. Kernels use vector forms.
#pragma once

#include <bit>
#include <cstdint>

namespace headgate::engine {

inline constexpr float f16_max = 65504;

constexpr float from_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

// Rounds a finite value to nearest, ties to even.
constexpr std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

constexpr float from_f16(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t rest = bits & 0x7FFFU;
  std::uint32_t magnitude = (rest << 13) + (112U << 23);
  if (rest >= 0x7C00) {
    magnitude |= 0x7F800000U;
  } else if (rest < 0x0400) {
    magnitude = std::bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  }
  return std::bit_cast<float>(sign | magnitude);
}

// Rounds to nearest, ties to even. What is too large, or not a number, becomes ±f16_max.
constexpr std::uint16_t to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = (bits >> 16) & 0x8000U;
  const std::uint32_t rest = bits & 0x7FFFFFFFU;
  std::uint32_t magnitude = (rest - (112U << 23) + 0xFFF + ((rest >> 13) & 1)) >> 13;
  if (rest >= std::bit_cast<std::uint32_t>(f16_max)) {
    magnitude = 0x7BFF;
  } else if (rest < (113U << 23)) {
    // Adding 0.5 leaves exactly the precision of a subnormal, and rounds as the hardware does.
    magnitude = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0.5F) & 0x7FFU;
  }
  return static_cast<std::uint16_t>(sign | magnitude);
}

// E4M3 has F16's shape with a bias 8 lower. Its one not-a-number code reads as 480.
constexpr float from_fp8(std::uint8_t bits) {
  return 256 * from_f16(static_cast<std::uint16_t>(((bits & 0x80) << 8) | ((bits & 0x7F) << 7)));
}

}  // namespace headgate::engine
