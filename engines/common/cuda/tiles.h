// How a matrix lies in the card's memory.
//
// A strip is 16 rows. It is a run of tiles, each 128 columns with all that is needed to decode
// them, so a warp streams one contiguous range in 16-byte pieces:
//
//   codes           [2 spans of 64 columns][bits words][32 lanes], 32 bits each
//   scales          [groups][16 rows], in their stored type
//   offsets         [groups][16 rows], a byte each
//   block scales    [16 rows], F16
//   block minimums  [16 rows], F16
//
// In a span, a lane holds the 16 pairs of codes that make its share of four tensor-core operands.
// A code is cut into a low and a high field whose widths are powers of two (5 bits = 4 + 1). The
// words of all low fields come first. A pair's fields lie 16 bits apart in one word, so a shift and
// a mask leave both where two F16 numbers would be.
//
// Kernels multiply in F16, whose range is small. So each row of weights, and of activations, is
// counted in a `unit` of its own: a power of two that puts its largest number just below 2¹⁵.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "engines/common/weights/layout.h"
#include "engines/common/weights/numbers.h"

namespace headgate::engine::cuda {

inline constexpr int strip_rows = 16;
inline constexpr int tile_columns = 128;
inline constexpr int span_columns = 64;
inline constexpr int span_pairs = 16;

// What kernels are specialised for. Kinds of scales and offsets are told apart at run time.
enum class Encoding : std::uint8_t {
  half,      // F16 and BF16 weights, as F16 in the row's unit
  two_half,  // F32 weights, as an F16 (the low field) plus an F16 remainder: 22 bits of precision
  fp8,
  table,
  int3,
  int4,
  int5,
  int6,
  int8,
};

constexpr int code_bits(Encoding encoding) {
  constexpr int bits[] = {16, 32, 8, 4, 3, 4, 5, 6, 8};
  return bits[static_cast<int>(encoding)];
}

constexpr int low_field_bits(Encoding encoding) {
  return std::min(16, static_cast<int>(std::bit_floor(static_cast<unsigned>(code_bits(encoding)))));
}

constexpr bool is_scaled(Encoding encoding) {
  return code_bits(encoding) < 16;
}

// The F16 terms that add up to one weight, and to one activation that meets it.
constexpr int term_count(Encoding encoding) {
  return encoding == Encoding::two_half ? 2 : 1;
}

// Calls `visit` with the encoding as a std::integral_constant.
template <Encoding Candidate = Encoding::half, class Visit>
void with_encoding(Encoding encoding, const Visit& visit) {
  if (encoding == Candidate) {
    visit(std::integral_constant<Encoding, Candidate>());
  } else if constexpr (Candidate != Encoding::int8) {
    with_encoding<static_cast<Encoding>(static_cast<int>(Candidate) + 1)>(encoding, visit);
  }
}

// Where in a span a lane's pair lies. Its second code is in the next column.
constexpr int pair_row(int lane, int pair) {
  return lane / 4 + 8 * (pair % 2);
}
constexpr int pair_column(int lane, int pair) {
  return 8 * (pair / 2) + 2 * (lane % 4);
}

// Where a pair's field of `width` bits lies, among the words of such fields.
constexpr int field_word(int width, int pair) {
  return pair * width / 16;
}
constexpr int field_shift(int width, int pair) {
  return pair * width % 16;
}

// The unit for numbers up to `largest`. It is not a number unless `largest` is finite.
constexpr float unit_for(float largest) {
  const int exponent = static_cast<int>(std::bit_cast<std::uint32_t>(largest) >> 23) & 0xFF;
  return exponent == 0xFF ? std::numeric_limits<float>::quiet_NaN()
                          : std::bit_cast<float>(std::max(exponent - 14, 1) << 23);
}

struct TileFormat {
  Encoding encoding = Encoding::half;
  Scales scales = Scales::none;
  Offsets offsets = Offsets::fixed;
  int zero = 0;
  int group_shift = 0;          // log₂ of the columns in a tile's group
  std::uint32_t table[4] = {};  // each entry plus 128, a byte each
  // Bytes from the start of a tile.
  int scales_at = 0;
  int offsets_at = 0;
  int block_scales_at = 0;
  int block_minimums_at = 0;
  int bytes = 0;
};

// weight = scale × (value(code) − zero) − minimum
struct GroupTerms {
  float scale = 0;
  float zero = 0;
  float minimum = 0;
};

template <class T>
__host__ __device__ inline T element_at(const std::byte* array, int index) {
  return reinterpret_cast<const T*>(array)[index];
}

// The terms at a row and column of a tile, before the matrix's factor. `Widen` turns the bits of an
// F16 into a float, which the card and the host each do in their own way.
template <float (*Widen)(std::uint16_t)>
__host__ __device__ inline GroupTerms group_terms(const TileFormat& format, const std::byte* tile,
                                                  int row, int column) {
  const int index = (column >> format.group_shift) * strip_rows + row;
  const std::byte* scales = tile + format.scales_at;
  GroupTerms terms{.zero = static_cast<float>(format.zero)};
  if (format.scales == Scales::f16) {
    terms.scale = Widen(element_at<std::uint16_t>(scales, index));
  } else if (format.scales == Scales::two_level) {
    terms.scale = Widen(element_at<std::uint16_t>(tile + format.block_scales_at, row)) *
                  element_at<std::int8_t>(scales, index);
  } else if (format.scales == Scales::bf16) {
    terms.scale = from_bf16(element_at<std::uint16_t>(scales, index));
  } else if (format.scales == Scales::fp8) {
    terms.scale = from_fp8(element_at<std::uint8_t>(scales, index));
  } else {
    terms.scale = element_at<float>(scales, index);
  }
  if (format.offsets == Offsets::zero_points) {
    terms.zero = element_at<std::uint8_t>(tile + format.offsets_at, index);
  } else if (format.offsets == Offsets::two_level) {
    terms.minimum = Widen(element_at<std::uint16_t>(tile + format.block_minimums_at, row)) *
                    element_at<std::uint8_t>(tile + format.offsets_at, index);
  }
  return terms;
}

// A stack of matrices, as kernels see it. Padding rows and columns decode to finite numbers.
struct TiledMatrix {
  TileFormat format;
  int rows = 0;
  int columns = 0;
  int strips = 0;
  int strip_tiles = 0;
  std::byte* tiles = nullptr;            // [stack][strips][strip_tiles][format.bytes]
  float* units = nullptr;                // [stack][strips × 16]
  float* factors = nullptr;              // [stack]
  std::int32_t* input_orders = nullptr;  // [stack][columns], or null

  constexpr std::byte* tile(int matrix, int strip, int index) const {
    const std::size_t first = (static_cast<std::size_t>(matrix) * strips + strip) * strip_tiles;
    return tiles + (first + index) * format.bytes;
  }
  constexpr float unit(int matrix, int row) const {
    return units[matrix * strips * strip_rows + row];
  }
};

}  // namespace headgate::engine::cuda
