#include "engines/common/weights/numbers.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace headgate::engine {
namespace {

// IEEE 754's definition, for a finite magnitude.
float half_value(int bits) {
  const int exponent = bits >> 10;
  const int fraction = bits & 1023;
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

TEST(Numbers, F16ConvertsExactlyAndRoundsTiesToEven) {
  for (int bits = 0; bits < 0x7BFF; ++bits) {
    const float value = half_value(bits);
    const float tie = (value + half_value(bits + 1)) / 2;
    ASSERT_EQ(from_f16(bits), value);
    ASSERT_EQ(from_f16(bits | 0x8000), -value);
    ASSERT_EQ(to_f16(-value), bits | 0x8000);
    ASSERT_EQ(to_f16(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(to_f16(tie), bits + bits % 2);
    ASSERT_EQ(to_f16(std::nextafter(tie, 1e9F)), bits + 1);
  }
}

TEST(Numbers, F16Saturates) {
  EXPECT_EQ(from_f16(to_f16(1e9F)), 65504);
  EXPECT_EQ(from_f16(to_f16(-std::numeric_limits<float>::infinity())), -65504);
}

TEST(Numbers, Fp8HasTheRangeOfE4M3) {
  EXPECT_EQ(from_fp8(0x7E), 448);
  EXPECT_EQ(from_fp8(0xB8), -1);
  EXPECT_EQ(from_fp8(0x01), 0x1p-9F);
}

TEST(Numbers, Bf16RoundsTiesToEven) {
  EXPECT_EQ(from_bf16(to_bf16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(from_bf16(to_bf16(1 + 0x3p-8F)), 1 + 0x1p-6F);
}

}  // namespace
}  // namespace headgate::engine
