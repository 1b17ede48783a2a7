#include "engines/common/cuda/packing.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

#include "engines/common/cuda/runtime.h"

namespace headgate::engine::cuda {
namespace {

Encoding encoding_of(const Layout& layout) {
  switch (layout.codes) {
    case Codes::f32:
      return Encoding::two_half;
    case Codes::f16:
    case Codes::bf16:
      return Encoding::half;
    case Codes::fp8:
      return Encoding::fp8;
    case Codes::table:
      return Encoding::table;
    case Codes::integer:
      break;
  }
  for (const Encoding encoding :
       {Encoding::int3, Encoding::int4, Encoding::int5, Encoding::int6, Encoding::int8}) {
    if (code_bits(encoding) == layout.bits) {
      return encoding;
    }
  }
  throw std::invalid_argument("the CUDA device has no kernel for weights of " +
                              std::to_string(layout.bits) + " bits");
}

// A group that does not divide a tile is stored as several that do.
int tile_group(const MatrixShape& shape) {
  const int group = shape.layout.group;
  if (shape.layout.plain() || group >= shape.columns) {
    return tile_columns;
  }
  if (group <= 0 || group % 16 != 0) {
    throw std::invalid_argument("the CUDA device has no kernel for weights in groups of " +
                                std::to_string(group) + " columns");
  }
  return std::gcd(group, tile_columns);
}

// The larger magnitude, where not-a-number is the largest of all.
float larger(float magnitude, float value) {
  return std::bit_cast<float>(std::max(std::bit_cast<std::uint32_t>(magnitude),
                                       std::bit_cast<std::uint32_t>(std::abs(value))));
}

// Writes one row's scales and offsets into a tile that starts at `first_column`.
void pack_terms(const MatrixShape& shape, const TileFormat& format, const UnpackedRows& rows,
                std::size_t row, int first_column, std::byte* tile, int tile_row) {
  const Layout& layout = shape.layout;
  const int width = layout.scale_bytes();
  const int end = std::min(tile_columns, shape.columns - first_column);
  for (int column = 0; column < end; column += 1 << format.group_shift) {
    const auto from = row * layout.groups(shape.columns) + (first_column + column) / layout.group;
    const int to = (column >> format.group_shift) * strip_rows + tile_row;
    std::memcpy(tile + format.scales_at + to * width, &rows.scales[from * width], width);
    if (layout.offsets != Offsets::fixed) {
      tile[format.offsets_at + to] = std::byte{rows.offsets[from]};
    }
  }
  const std::size_t block = row * layout.blocks(shape.columns) + first_column / block_columns;
  if (layout.scales == Scales::two_level) {
    std::memcpy(tile + format.block_scales_at + 2 * tile_row, &rows.block_scales[block], 2);
  }
  if (layout.offsets == Offsets::two_level) {
    std::memcpy(tile + format.block_minimums_at + 2 * tile_row, &rows.block_minimums[block], 2);
  }
}

// Packs a row's terms into every tile of its strip, and returns the row's unit.
float pack_scaled_row(const WeightSource& source, const TiledMatrix& matrix,
                      const UnpackedRows& rows, int row, std::byte* tiles, int tile_row) {
  constexpr float code_range = 512;  // above any value less its zero; FP8 reaches 480
  const float range = code_range * source.factor();
  float largest = 0;
  for (int index = 0; index < matrix.strip_tiles; ++index) {
    std::byte* tile = tiles + index * matrix.format.bytes;
    pack_terms(source.shape(), matrix.format, rows, row, index * tile_columns, tile, tile_row);
    for (int column = 0; column < tile_columns; column += 1 << matrix.format.group_shift) {
      const GroupTerms terms = group_terms<from_f16>(matrix.format, tile, tile_row, column);
      largest = larger(largest, std::abs(range * terms.scale) + std::abs(terms.minimum));
    }
  }
  return unit_for(largest);
}

std::vector<float> plain_values(const MatrixShape& shape, const UnpackedRows& rows,
                                std::size_t row) {
  const std::size_t bytes = shape.columns * shape.layout.code_bytes();
  std::vector<float> values(shape.columns);
  if (shape.layout.codes == Codes::f32) {
    std::memcpy(values.data(), &rows.codes[row * bytes], bytes);
    return values;
  }
  std::vector<std::uint16_t> narrow(shape.columns);
  std::memcpy(narrow.data(), &rows.codes[row * bytes], bytes);
  const bool is_f16 = shape.layout.codes == Codes::f16;
  std::ranges::transform(narrow, values.begin(), [is_f16](std::uint16_t bits) {
    return is_f16 ? from_f16(bits) : from_bf16(bits);
  });
  return values;
}

// Turns a row of plain weights into codes, and returns the row's unit.
float encode_plain_row(const MatrixShape& shape, const UnpackedRows& rows, std::size_t row,
                       std::uint32_t* codes) {
  const std::vector<float> values = plain_values(shape, rows, row);
  const float unit = unit_for(std::accumulate(values.begin(), values.end(), 0.0F, larger));
  const float inverse = 1 / unit;
  const bool has_remainder = shape.layout.codes == Codes::f32;
  for (int column = 0; column < shape.columns; ++column) {
    const float value = values[column] * inverse;
    const std::uint16_t half = to_f16(value);
    codes[column] =
        half | (has_remainder ? std::uint32_t{to_f16(value - from_f16(half))} << 16 : 0);
  }
  return unit;
}

// `codes` is [16 rows][stride], at the span's first column.
template <Encoding E>
void pack_span(const std::uint32_t* codes, int stride, std::byte* to) {
  constexpr int low = low_field_bits(E);
  constexpr int high = code_bits(E) - low;
  std::uint32_t words[code_bits(E)][warp_lanes] = {};
  for (int lane = 0; lane < warp_lanes; ++lane) {
#pragma GCC unroll 16
    for (int pair = 0; pair < span_pairs; ++pair) {
      const std::uint32_t* code = codes + pair_row(lane, pair) * stride + pair_column(lane, pair);
      const auto fields = [code](int shift, int width) {
        const std::uint32_t mask = (1U << width) - 1;
        return ((code[0] >> shift) & mask) | (((code[1] >> shift) & mask) << 16);
      };
      words[field_word(low, pair)][lane] |= fields(0, low) << field_shift(low, pair);
      if constexpr (high > 0) {
        words[low + field_word(high, pair)][lane] |= fields(low, high) << field_shift(high, pair);
      }
    }
  }
  std::memcpy(to, words, sizeof(words));
}

}  // namespace

TiledMatrix describe_tiles(const MatrixShape& shape) {
  const Layout& layout = shape.layout;
  TileFormat format{.encoding = encoding_of(layout),
                    .scales = layout.scales,
                    .offsets = layout.offsets,
                    .zero = layout.offsets == Offsets::fixed ? layout.zero : 0,
                    .group_shift = std::countr_zero(static_cast<unsigned>(tile_group(shape)))};
  if (is_scaled(format.encoding) == layout.plain() ||
      (layout.codes == Codes::fp8 && (layout.offsets != Offsets::fixed || layout.zero != 0))) {
    throw std::invalid_argument("the CUDA device has no kernel for this mix of codes and scales");
  }
  for (int code = 0; code < 16; ++code) {
    format.table[code / 4] |= static_cast<std::uint32_t>(layout.table[code] + 128)
                              << (code % 4 * 8);
  }
  const int terms = strip_rows * (tile_columns >> format.group_shift);
  const auto append = [&format](int bytes) {
    return std::exchange(format.bytes, format.bytes + bytes);
  };
  append(strip_rows * tile_columns * code_bits(format.encoding) / 8);
  format.scales_at = append(terms * layout.scale_bytes());
  format.offsets_at = append(layout.offsets == Offsets::fixed ? 0 : terms);
  format.block_scales_at = append(layout.scales == Scales::two_level ? 2 * strip_rows : 0);
  format.block_minimums_at = append(layout.offsets == Offsets::two_level ? 2 * strip_rows : 0);
  return {.format = format,
          .rows = shape.rows,
          .columns = shape.columns,
          .strips = divide_up(shape.rows, strip_rows),
          .strip_tiles = divide_up(shape.columns, tile_columns)};
}

void pack_strip(const WeightSource& source, const UnpackedRows& rows, int first, int count,
                std::byte* tiles, std::span<float, strip_rows> units) {
  const MatrixShape& shape = source.shape();
  const TiledMatrix matrix = describe_tiles(shape);
  const int stride = matrix.strip_tiles * tile_columns;
  std::vector<std::uint32_t> codes(strip_rows * stride);
  std::ranges::fill(units, 1.0F);
  for (int row = 0; row < count; ++row) {
    const std::size_t from = first + row;
    if (shape.layout.plain()) {
      units[row] = encode_plain_row(shape, rows, from, &codes[row * stride]);
    } else {
      std::copy_n(&rows.codes[from * shape.columns], shape.columns, &codes[row * stride]);
      units[row] = pack_scaled_row(source, matrix, rows, first + row, tiles, row);
    }
  }
  with_encoding(matrix.format.encoding, [&](auto encoding) {
    constexpr int span_bytes = strip_rows * span_columns * code_bits(encoding) / 8;
    for (int span = 0; span < stride / span_columns; ++span) {
      std::byte* to = tiles + span / 2 * matrix.format.bytes + span % 2 * span_bytes;
      pack_span<encoding>(&codes[span * span_columns], stride, to);
    }
  });
}

}  // namespace headgate::engine::cuda
