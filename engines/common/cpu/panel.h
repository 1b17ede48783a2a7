// How the CPU stores a matrix: as panels of 32 rows that a kernel reads from start to end.
//
// A panel is a record for each block of 256 columns, padded to whole steps of 32 columns. A record
// is its scales, offsets, block scale and block minimum, each [groups][32 rows], and then its
// codes:
//
//   F32, F16, FP8   [column][32 rows]
//   BF16            [column / 2][32 rows][2]
//   integer, table  for each step, the low bit plane and then the high one. A plane of b bits is b
//                   lines of [32 rows][4 bytes]. Columns 4q to 4q + 3 (quad q) are the four bytes
//                   of line q / (8 / b), from bit q % (8 / b) × b on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>

#include "engines/common/weights/layout.h"

namespace headgate::engine::cpu {

inline constexpr int panel_rows = 32;
inline constexpr int step_columns = 32;
inline constexpr int step_quads = step_columns / 4;
inline constexpr int line_bytes = 4 * panel_rows;

constexpr int ceil_div(int value, int unit) {
  return (value + unit - 1) / unit;
}

constexpr int round_up(int value, int unit) {
  return ceil_div(value, unit) * unit;
}

constexpr int low_plane_bits(int bits) {
  return bits == 8 ? 8 : (bits >= 4 ? 4 : 2);
}

// Whether products use 8-bit activations and integer dot products.
constexpr bool is_integral(const Layout& layout) {
  return layout.codes == Codes::integer || layout.codes == Codes::table;
}

// Where a record's parts start, in bytes.
struct Record {
  int group =
      0;  // columns of a stored scale: a layout's group is repeated so as not to span blocks
  int groups = 0;
  int offsets = 0;
  int block_scales = 0;
  int block_minimums = 0;
  int codes = 0;
  int bytes = 0;

  constexpr Record(const Layout& layout, int columns)
      : group(std::gcd(layout.group, block_columns)),
        groups(layout.plain() ? 0 : ceil_div(columns, group)),
        offsets(groups * panel_rows * layout.scale_bytes()),
        block_scales(offsets + (layout.offsets == Offsets::fixed ? 0 : groups * panel_rows)),
        block_minimums(block_scales + (layout.scales == Scales::two_level ? 2 * panel_rows : 0)),
        codes(round_up(block_minimums + (layout.offsets == Offsets::two_level ? 2 * panel_rows : 0),
                       64)),
        bytes(codes + columns * panel_rows * layout.bits / 8) {}
};

// The shape that all panels of a matrix share.
struct PanelFormat {
  Layout layout;
  int columns = 0;  // padded
  Record whole;
  Record last;

  constexpr PanelFormat(const Layout& weights, int unpadded_columns)
      : layout(weights),
        columns(round_up(unpadded_columns, step_columns)),
        whole(weights, block_columns),
        last(weights, (columns - 1) % block_columns + 1) {}

  constexpr int blocks() const { return ceil_div(columns, block_columns); }
  constexpr const Record& record(int block) const { return block + 1 < blocks() ? whole : last; }
  constexpr int width(int block) const {
    return block + 1 < blocks() ? block_columns : columns - block * block_columns;
  }
  constexpr std::size_t start(int block) const {
    return static_cast<std::size_t>(block) * whole.bytes;
  }
  constexpr std::size_t bytes() const { return start(blocks() - 1) + last.bytes; }
};

struct Panel {
  const PanelFormat* format = nullptr;
  const std::uint8_t* data = nullptr;
  float factor = 1;
};

}  // namespace headgate::engine::cpu
