// Vectors as wide as the instruction set has them, and the few primitives that differ between sets.
//
// Everything in kernels/ lives in a namespace named after the set, and is flattened into the
// table's entry points: no code built for one set can be linked into another's path.
#pragma once

#include <cstdint>
#include <cstring>

#include "engines/common/cpu/kernels.h"
#include "engines/common/weights/numbers.h"

#if defined(HEADGATE_INTRINSICS_HEADER)
#include HEADGATE_INTRINSICS_HEADER
#elif HEADGATE_LANES > 4
#include <immintrin.h>
#endif

#define HEADGATE_UNROLL _Pragma("GCC unroll 32")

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

// Combines all lanes, half against half.
template <class Element, int Count, class Combine>
Element fold(Vector<Element, Count> value, Combine combine) {
  if constexpr (Count == 2) {
    return combine(Element{value[0]}, Element{value[1]});
  } else {
    using Half = Vector<Element, Count / 2>;
    struct Halves {
      Half low, high;
    };
    const auto [low, high] = as<Halves>(value);
    return fold<Element, Count / 2>(combine(low, high), combine);
  }
}

inline float sum_lanes(Floats value) {
  return fold<float, lanes>(value, [](auto a, auto b) { return a + b; });
}

inline float max_lane(Floats value) {
  return fold<float, lanes>(value, [](auto a, auto b) { return max(a, b); });
}

// Each set defines:
//   tile_sums          accumulators that a tile of floats may hold in registers
//   dot_vectors        vectors of a panel whose integer codes fit in registers for a whole step
//   load_f16, load_fp8 (the value ÷ 256), load_integers<Byte>, to_halves, to_bytes
//   look_up            each byte, below 16, indexes a table
//   dot<Bits, Quads>   per lane, Σ (code − dot_bias<Bits>) × activation over Quads × 4 bytes

inline std::int32_t quad_of(const std::int8_t* activations, int quad) {
  return load<std::int32_t>(activations + 4 * quad);
}

#if HEADGATE_LANES == 16

inline constexpr int tile_sums = 24;
inline constexpr int dot_vectors = 2;

inline Floats load_f16(const void* from) {
  return as<Floats>(_mm512_cvtph_ps(load<__m256i>(from)));
}

inline Floats load_fp8(const void* from) {
  const __m256i halves = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load<__m128i>(from)), 7);
  return as<Floats>(_mm512_cvtph_ps(_mm256_andnot_si256(_mm256_set1_epi16(0x4000), halves)));
}

template <class Byte>
Ints load_integers(const void* from) {
  return __builtin_convertvector(load<Vector<Byte>>(from), Ints);
}

inline Vector<std::uint16_t> to_halves(Floats value) {
  return as<Vector<std::uint16_t>>(_mm512_cvtps_ph(as<__m512>(value), _MM_FROUND_TO_NEAREST_INT));
}

inline Vector<std::int8_t> to_bytes(Ints value) {
  return __builtin_convertvector(value, Vector<std::int8_t>);
}

inline Words look_up(const std::uint8_t* table, Words codes) {
  const __m512i repeated = _mm512_broadcast_i32x4(load<__m128i>(table));
  return as<Words>(_mm512_shuffle_epi8(repeated, as<__m512i>(codes)));
}

template <int Bits>
inline constexpr int dot_bias = 0;

template <int Bits, int Quads>
Ints dot(const Words* codes, const std::int8_t* activations) {
  __m512i sum = _mm512_setzero_si512();
  HEADGATE_UNROLL
  for (int quad = 0; quad < Quads; ++quad) {
    const __m512i inputs = _mm512_set1_epi32(quad_of(activations, quad));
    sum = _mm512_dpbusd_epi32(sum, as<__m512i>(codes[quad]), inputs);
  }
  return as<Ints>(sum);
}

#elif HEADGATE_LANES == 8

inline constexpr int tile_sums = 12;
inline constexpr int dot_vectors = 1;

inline Floats load_f16(const void* from) {
  return _mm256_cvtph_ps(load<__m128i>(from));
}

inline Floats load_fp8(const void* from) {
  const __m128i halves = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(from)), 7);
  return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), halves));
}

template <class Byte>
Ints load_integers(const void* from) {
  const __m128i bytes = _mm_loadu_si64(from);
  return as<Ints>(std::is_signed_v<Byte> ? _mm256_cvtepi8_epi32(bytes)
                                         : _mm256_cvtepu8_epi32(bytes));
}

inline Vector<std::uint16_t> to_halves(Floats value) {
  return as<Vector<std::uint16_t>>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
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

// Pairs of products are summed in 16 bits. Whole bytes would overflow there, so they are centred
// and give their sign to the activation.
template <int Bits>
inline constexpr int dot_bias = Bits == 8 ? 128 : 0;

template <int Bits, int Quads>
Ints dot(const Words* codes, const std::int8_t* activations) {
  constexpr int run = Bits == 8 ? 1 : 128 >> Bits;  // pairs whose sum fits in 16 bits
  Ints sum{};
  __m256i pairs = _mm256_setzero_si256();
  HEADGATE_UNROLL
  for (int quad = 0; quad < Quads; ++quad) {
    auto weights = as<__m256i>(codes[quad]);
    __m256i inputs = _mm256_set1_epi32(quad_of(activations, quad));
    if constexpr (Bits == 8) {
      const auto centred = as<__m256i>(codes[quad] ^ 0x80808080U);
      weights = _mm256_abs_epi8(centred);
      inputs = _mm256_sign_epi8(inputs, centred);
    }
    pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(weights, inputs));
    if ((quad + 1) % run == 0 || quad + 1 == Quads) {
      sum += as<Ints>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
      pairs = _mm256_setzero_si256();
    }
  }
  return sum;
}

#else

inline constexpr int tile_sums = 12;
inline constexpr int dot_vectors = 1;

template <class Byte>
Ints load_integers(const void* from) {
  return __builtin_convertvector(load<Vector<Byte>>(from), Ints);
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

inline Vector<std::uint16_t> to_halves(Floats value) {
  return Vector<std::uint16_t>{to_f16(value[0]), to_f16(value[1]), to_f16(value[2]),
                               to_f16(value[3])};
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

template <int Bits>
inline constexpr int dot_bias = 0;

// A byte times an activation fits in 16 bits, the widest product that every processor has.
template <int Bits, int Quads>
Ints dot(const Words* codes, const std::int8_t* activations) {
  using Halves = Vector<std::int16_t, 2 * lanes>;
  Ints sum{};
  for (int quad = 0; quad < Quads; ++quad) {
    const auto inputs = as<Halves>(Ints{} + quad_of(activations, quad));
    const auto even_inputs = as<Halves>(as<Words>(inputs) << 8) >> 8;
    const Halves even = as<Halves>(codes[quad] & 0x00FF00FFU) * even_inputs;
    const Halves odd = as<Halves>(codes[quad] >> 8 & 0x00FF00FFU) * (inputs >> 8);
    for (const Halves products : {even, odd}) {
      sum += (as<Ints>(products) >> 16) + (as<Ints>(as<Words>(products) << 16) >> 16);
    }
  }
  return sum;
}

#endif

}  // namespace headgate::engine::cpu::HEADGATE_ISA
