// SIMDe's portable versions of the intrinsics, so that the AVX-512 kernels' source is tested on
// processors without AVX-512 too.
#pragma once

// Unrolled and inlined, these take minutes to compile.
#define HEADGATE_UNROLL
#define SIMDE_NO_INLINE

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/setzero.h>
#include <simde/x86/avx512/shuffle.h>

#include <algorithm>
#include <array>

#include "engines/common/weights/numbers.h"

// SIMDe 0.7 lacks these 512-bit conversions.
template <class From, class To, class Result, class Packed>
Result emulated_conversion(Packed packed) {
  const auto from = __builtin_bit_cast(std::array<From, 16>, packed);
  std::array<To, 16> to{};
  std::ranges::copy(from, to.begin());
  return __builtin_bit_cast(Result, to);
}

inline simde__m512 emulated_from_halves(simde__m256i packed) {
  const auto halves = __builtin_bit_cast(std::array<std::uint16_t, 16>, packed);
  std::array<float, 16> values{};
  for (int lane = 0; lane < 16; ++lane) {
    values[lane] = headgate::engine::from_f16(halves[lane]);
  }
  return __builtin_bit_cast(simde__m512, values);
}

// NOLINTBEGIN(bugprone-reserved-identifier)
#define _mm512_cvtepi8_epi32 emulated_conversion<std::int8_t, std::int32_t, simde__m512i>
#define _mm512_cvtepu8_epi32 emulated_conversion<std::uint8_t, std::int32_t, simde__m512i>
#define _mm512_cvtepu16_epi32 emulated_conversion<std::uint16_t, std::int32_t, simde__m512i>
#undef _mm512_cvtepi32_epi8
#define _mm512_cvtepi32_epi8 emulated_conversion<std::int32_t, std::int8_t, simde__m128i>
#define _mm512_cvtph_ps emulated_from_halves
// NOLINTEND(bugprone-reserved-identifier)
