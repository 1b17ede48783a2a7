// The few ways in which a matrix's weights are encoded. Loaders turn every file format into one of
// these without loss; devices know layouts and never file formats.
//
//   weight = factor × scale × (value(code) − zero) − minimum
//
// Scale, zero and minimum belong to a group of consecutive columns in one row. `factor` belongs to
// the matrix (WeightSource::factor).
#pragma once

#include <array>
#include <cstdint>

#include "engines/common/arithmetic.h"

namespace headgate::engine {

enum class Codes : std::uint8_t {
  f32,  // the three plain types have no scales or offsets
  f16,
  bf16,
  fp8,      // E4M3; has scales, and `zero` is 0
  integer,  // unsigned, of 3, 4, 5, 6 or 8 bits
  table,    // 4 bits that index `Layout::table`; `zero` is 0
};

enum class Scales : std::uint8_t {
  none,
  f32,
  f16,
  bf16,
  fp8,        // E4M3
  two_level,  // an int8 for each group, times an F16 for each block
};

enum class Offsets : std::uint8_t {
  fixed,        // `Layout::zero` everywhere, no minimum
  zero_points,  // a uint8 zero for each group, no minimum
  two_level,    // no zero; minimum = a uint8 for each group, times an F16 for each block
};

// Columns that share the upper level of a two-level scale or minimum. The lower levels keep to the
// ranges that files have, and devices may rely on it: 0 to 63 with Offsets::two_level, and −32 to
// 31 for 3-bit codes. Zero points of codes with up to 5 bits are below 64.
inline constexpr int block_columns = 256;

struct Layout {
  Codes codes = Codes::f32;
  int bits = 32;
  int group = 0;  // columns: 16 or a multiple of 32. A row's last group may be partial
  Scales scales = Scales::none;
  Offsets offsets = Offsets::fixed;
  int zero = 0;
  std::array<std::int8_t, 16> table{};

  bool operator==(const Layout&) const = default;

  constexpr bool plain() const { return scales == Scales::none; }
  constexpr bool two_level() const {
    return scales == Scales::two_level || offsets == Offsets::two_level;
  }
  constexpr int groups(int columns) const { return plain() ? 0 : ceil_div(columns, group); }
  constexpr int blocks(int columns) const { return ceil_div(columns, block_columns); }

  // Bytes of one code before a device packs it.
  constexpr int code_bytes() const { return (bits + 7) / 8; }

  // Bytes of one group's scale.
  constexpr int scale_bytes() const {
    switch (scales) {
      case Scales::none:
        return 0;
      case Scales::f32:
        return 4;
      case Scales::f16:
      case Scales::bf16:
        return 2;
      default:
        return 1;
    }
  }
};

inline constexpr Layout f32_layout{.codes = Codes::f32, .bits = 32};
inline constexpr Layout f16_layout{.codes = Codes::f16, .bits = 16};
inline constexpr Layout bf16_layout{.codes = Codes::bf16, .bits = 16};

// Integers centred on the middle of their range, with an F16 scale for each 32: what --quantize
// makes.
constexpr Layout symmetric_layout(int bits) {
  return {.codes = Codes::integer,
          .bits = bits,
          .group = 32,
          .scales = Scales::f16,
          .zero = 1 << (bits - 1)};
}

}  // namespace headgate::engine
