// Vectors as wide as the instruction set has them, and the few primitives that differ between sets.
//
// Everything in kernels/ lives in a namespace named after the set, and is flattened into the
// table's entry points: no code built for one set can be linked into another's path.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "engines/common/cpu/kernels.h"

#if defined(HEADGATE_INTRINSICS_HEADER)
#include HEADGATE_INTRINSICS_HEADER
#elif HEADGATE_LANES > 4
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#endif

#ifndef HEADGATE_UNROLL
#define HEADGATE_UNROLL _Pragma("GCC unroll 32")
#endif
#define HEADGATE_KEEP_LOOP _Pragma("GCC unroll 1")

namespace headgate::engine::cpu::HEADGATE_ISA {

inline constexpr int lanes = HEADGATE_LANES;
inline constexpr int panel_vectors = panel_rows / lanes;

template <class Element, int Count = lanes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef Element Type __attribute__((vector_size(sizeof(Element) * Count)));
};
template <class Element, int Count = lanes>
using Vector = typename VectorOf<Element, Count>::Type;

using Floats = Vector<float>;
using Ints = Vector<std::int32_t>;
using Words = Vector<std::uint32_t>;  // also four bytes to a lane

template <class To, class From>
To as(const From& value) {
  return __builtin_bit_cast(To, value);
}

template <class Value = Floats>
Value load(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

inline void store(float* to, Floats value) {
  std::memcpy(to, &value, sizeof(value));
}

inline Floats splat(float value) {
  return value - Floats{};
}

inline Floats to_floats(Ints value) {
  return __builtin_convertvector(value, Floats);
}

template <class Value>
Value max(Value a, Value b) {
  return a > b ? a : b;
}

template <class Value>
Value min(Value a, Value b) {
  return a < b ? a : b;
}

inline Floats abs(Floats value) {
  return as<Floats>(as<Words>(value) & 0x7FFFFFFFU);
}

inline Ints wrapping_sum(Ints a, Ints b) {
  return as<Ints>(as<Words>(a) + as<Words>(b));
}

// Combines all lanes, half against half.
template <class Element, int Count, class Combine>
Element fold(Vector<Element, Count> value, Combine combine) {
  if constexpr (Count == 2) {
    return combine(Element{value[0]}, Element{value[1]});
  } else {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
      const auto low = __builtin_shufflevector(value, value, Lane...);
      const auto high = __builtin_shufflevector(value, value, (Count / 2 + Lane)...);
      return fold<Element, Count / 2>(combine(low, high), combine);
    }(std::make_integer_sequence<int, Count / 2>{});
  }
}

inline float sum_lanes(Floats value) {
  return fold<float, lanes>(value, [](auto a, auto b) { return a + b; });
}

inline float max_lane(Floats value) {
  return fold<float, lanes>(value, [](auto a, auto b) { return max(a, b); });
}

// Lanes First, First + 2... of `low` and then of `high`.
template <int First, class Value>
Value alternate_lanes(Value low, Value high) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return __builtin_shufflevector(low, high, (2 * Lane + First)...);
  }(std::make_integer_sequence<int, lanes>{});
}

template <class Value>
Value swap_neighbours(Value value) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return __builtin_shufflevector(value, value, (Lane ^ 1)...);
  }(std::make_integer_sequence<int, lanes>{});
}

// Each set defines:
//   dot_vectors        vectors of a panel whose integer codes fit in registers for a whole piece
//   dot_chains         independent sums of integer products that keep the multipliers busy
//   fma                a × b + c, rounded alike wherever it is used
//   load_f16, load_fp8 (the value ÷ 256), to_bytes
//   load_integers      widens signed or unsigned bytes, or unsigned 16-bit integers
//   look_up            each byte, below 16, indexes a table
//   dot_pairs          per lane, sum + the two products of signed 16-bit integers
//   ByteDot<Bits>      per lane, a sum of products of unsigned bytes below 2^Bits and signed bytes

// Two vectors as 16-bit integers, the first in each lane's low half.
inline Words pack_pairs(Ints low, Ints high) {
  return (as<Words>(low) & 0xFFFFU) | as<Words>(high) << 16;
}

#if HEADGATE_LANES == 16

inline constexpr int dot_vectors = 2;
inline constexpr int dot_chains = 8;

inline Floats fma(Floats a, Floats b, Floats c) {
  return as<Floats>(_mm512_fmadd_ps(as<__m512>(a), as<__m512>(b), as<__m512>(c)));
}

inline Floats load_f16(const void* from) {
  return as<Floats>(_mm512_cvtph_ps(load<__m256i>(from)));
}

inline Floats load_fp8(const void* from) {
  const __m256i halves = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load<__m128i>(from)), 7);
  return as<Floats>(_mm512_cvtph_ps(_mm256_andnot_si256(_mm256_set1_epi16(0x4000), halves)));
}

// GCC widens and narrows its own vectors of bytes one element at a time.
template <class Narrow>
Ints load_integers(const void* from) {
  if constexpr (sizeof(Narrow) == 2) {
    return as<Ints>(_mm512_cvtepu16_epi32(load<__m256i>(from)));
  }
  const auto bytes = load<__m128i>(from);
  return as<Ints>(std::is_signed_v<Narrow> ? _mm512_cvtepi8_epi32(bytes)
                                           : _mm512_cvtepu8_epi32(bytes));
}

inline Vector<std::int8_t> to_bytes(Ints value) {
  return as<Vector<std::int8_t>>(_mm512_cvtepi32_epi8(as<__m512i>(value)));
}

inline Words look_up(const std::uint8_t* table, Words codes) {
  const __m512i repeated = _mm512_broadcast_i32x4(load<__m128i>(table));
  return as<Words>(_mm512_shuffle_epi8(repeated, as<__m512i>(codes)));
}

inline Ints dot_pairs(Ints sum, Words a, Words b) {
  return as<Ints>(_mm512_dpwssd_epi32(as<__m512i>(sum), as<__m512i>(a), as<__m512i>(b)));
}

template <int Bits>
struct ByteDot {
  static constexpr bool adds_pairs_first = false;

  Ints sum;

  void add(Words codes, Words inputs, int /*index*/, bool /*last*/) {
    sum = as<Ints>(_mm512_dpbusd_epi32(as<__m512i>(sum), as<__m512i>(codes), as<__m512i>(inputs)));
  }
};

#elif HEADGATE_LANES == 8

inline constexpr int dot_vectors = 1;
inline constexpr int dot_chains = 2;

inline Floats fma(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

inline Floats load_f16(const void* from) {
  return _mm256_cvtph_ps(load<__m128i>(from));
}

inline Floats load_fp8(const void* from) {
  const __m128i halves = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(from)), 7);
  return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), halves));
}

template <class Narrow>
Ints load_integers(const void* from) {
  if constexpr (sizeof(Narrow) == 2) {
    return as<Ints>(_mm256_cvtepu16_epi32(load<__m128i>(from)));
  }
  const __m128i bytes = _mm_loadu_si64(from);
  return as<Ints>(std::is_signed_v<Narrow> ? _mm256_cvtepi8_epi32(bytes)
                                           : _mm256_cvtepu8_epi32(bytes));
}

inline Vector<std::int8_t> to_bytes(Ints value) {
  const auto wide = as<__m256i>(value);
  const __m128i halves =
      _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
  return as<Vector<std::int8_t>>(_mm_cvtsi128_si64(_mm_packs_epi16(halves, halves)));
}

inline Words look_up(const std::uint8_t* table, Words codes) {
  const __m256i repeated = _mm256_broadcastsi128_si256(load<__m128i>(table));
  return as<Words>(_mm256_shuffle_epi8(repeated, as<__m256i>(codes)));
}

// Keeps a running sum where it is written. GCC would rather compute every product first and add
// them up as a tree, for which there are too few registers.
inline __m256i in_order(__m256i sum) {
  asm volatile("" : "+x"(sum));
  return sum;
}

inline Ints dot_pairs(Ints sum, Words a, Words b) {
  const __m256i products = _mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b));
  return as<Ints>(in_order(_mm256_add_epi32(as<__m256i>(sum), products)));
}

// Pairs of products are summed in 16 bits for as long as they fit. With codes of a whole byte, even
// one pair fits only if its two inputs add up to at most 128 in magnitude.
template <int Bits>
struct ByteDot {
  static constexpr bool adds_pairs_first = Bits == 8;
  static constexpr int run = Bits == 8 ? 1 : 128 >> Bits;

  Ints sum;
  __m256i pairs{};

  void add(Words codes, Words inputs, int index, bool last) {
    const __m256i products = _mm256_maddubs_epi16(as<__m256i>(codes), as<__m256i>(inputs));
    pairs = in_order(index % run == 0 ? products : _mm256_add_epi16(pairs, products));
    if ((index + 1) % run == 0 || last) {
      sum = dot_pairs(sum, as<Words>(pairs), Words{} + 0x00010001U);
    }
  }
};

#else

inline constexpr int dot_vectors = 1;
inline constexpr int dot_chains = 1;

inline Floats fma(Floats a, Floats b, Floats c) {
  return a * b + c;
}

template <class Narrow>
Ints load_integers(const void* from) {
  return __builtin_convertvector(load<Vector<Narrow>>(from), Ints);
}

// Exact for every finite value, subnormal ones included.
inline Floats from_halves(Words bits) {
  const Floats magnitude = as<Floats>((bits & 0x7FFFU) << 13) * 0x1p112F;
  return as<Floats>(as<Words>(magnitude) | (bits & 0x8000U) << 16);
}

inline Floats load_f16(const void* from) {
  return from_halves(as<Words>(load_integers<std::uint16_t>(from)));
}

inline Floats load_fp8(const void* from) {
  return from_halves(as<Words>(load_integers<std::int8_t>(from)) << 7 & 0xBFFFU);
}

inline Vector<std::int8_t> to_bytes(Ints value) {
  return __builtin_convertvector(value, Vector<std::int8_t>);
}

inline Words look_up(const std::uint8_t* table, Words codes) {
  auto bytes = as<Vector<std::uint8_t, 4 * lanes>>(codes);
  for (int index = 0; index < 4 * lanes; ++index) {
    bytes[index] = table[bytes[index]];
  }
  return as<Words>(bytes);
}

inline Ints low_halves(Words pairs) {
  return as<Ints>(pairs << 16) >> 16;
}

inline Ints high_halves(Words pairs) {
  return as<Ints>(pairs) >> 16;
}

inline Ints dot_pairs(Ints sum, Words a, Words b) {
#ifdef __SSE2__  // which cannot multiply 32-bit lanes
  return wrapping_sum(sum, as<Ints>(_mm_madd_epi16(as<__m128i>(a), as<__m128i>(b))));
#else
  return wrapping_sum(wrapping_sum(sum, low_halves(a) * low_halves(b)),
                      high_halves(a) * high_halves(b));
#endif
}

// A byte times a byte fits in 16 bits, the widest product that every processor has.
template <int Bits>
struct ByteDot {
  static constexpr bool adds_pairs_first = false;

  Ints sum;

  void add(Words codes, Words inputs, int /*index*/, bool /*last*/) {
    using Halves = Vector<std::int16_t, 2 * lanes>;
    const Halves even = as<Halves>(codes & 0x00FF00FFU) * (as<Halves>(inputs << 8) >> 8);
    const Halves odd = as<Halves>(codes >> 8 & 0x00FF00FFU) * (as<Halves>(inputs) >> 8);
    for (const Halves products : {even, odd}) {
      sum = wrapping_sum(sum, low_halves(as<Words>(products)) + high_halves(as<Words>(products)));
    }
  }
};

#endif

inline Floats load_bf16(const void* from) {
  return as<Floats>(as<Words>(load_integers<std::uint16_t>(from)) << 16);
}

}  // namespace headgate::engine::cpu::HEADGATE_ISA
