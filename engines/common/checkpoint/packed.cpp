#include "engines/common/checkpoint/packed.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "engines/common/arithmetic.h"
#include "engines/common/checkpoint/plain.h"
#include "engines/common/checkpoint/strips.h"
#include "engines/common/checkpoint/vectorized.h"

namespace headgate::engine {
namespace {

using Packing = Quantization::Packing;
using Byte = std::uint8_t;

// Rows unpacked at a time: few enough to stay in cache, and a whole cache line of GPTQ's words.
constexpr int tile_rows = 16;

// The place in an AWQ word of each of its eight rows.
constexpr std::array<int, 8> awq_places = {0, 4, 1, 5, 2, 6, 3, 7};

HEADGATE_VECTORIZED void split_nibbles(const Byte* __restrict in, Byte* __restrict out, int count) {
  for (std::ptrdiff_t i = 0; i < count / 2; ++i) {
    out[2 * i] = in[i] & 15;
    out[2 * i + 1] = in[i] >> 4;
  }
  if (count % 2 != 0) {
    out[count - 1] = in[count / 2] & 15;
  }
}

HEADGATE_VECTORIZED void add_to_bytes(const Byte* __restrict in, Byte* __restrict out, int count,
                                      Byte addend) {
  for (int i = 0; i < count; ++i) {
    out[i] = in[i] + addend;
  }
}

// The same field of each 32-bit word.
HEADGATE_VECTORIZED void extract_field(const Byte* __restrict words, Byte* __restrict out,
                                       int count, int place, int bits) {
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    std::uint32_t word = 0;
    std::memcpy(&word, words + 4 * i, 4);
    out[i] = (word >> (place * bits)) & ((1U << bits) - 1);
  }
}

// Four words of each of four lines become four words of each of four rows.
void transpose_square(const Byte* in, std::size_t in_stride, Byte* out, std::size_t out_stride) {
  using Words = std::uint32_t __attribute__((vector_size(16)));
  std::array<Words, 4> words;
  for (std::size_t i = 0; i < 4; ++i) {
    std::memcpy(&words[i], in + i * in_stride, sizeof(Words));
  }
  for (int round = 0; round < 2; ++round) {
    words = {__builtin_shufflevector(words[0], words[2], 0, 4, 1, 5),
             __builtin_shufflevector(words[0], words[2], 2, 6, 3, 7),
             __builtin_shufflevector(words[1], words[3], 0, 4, 1, 5),
             __builtin_shufflevector(words[1], words[3], 2, 6, 3, 7)};
  }
  for (std::size_t i = 0; i < 4; ++i) {
    std::memcpy(out + i * out_stride, &words[i], sizeof(Words));
  }
}

// Elements [first, first + count) of each line become `count` rows of `out`.
template <std::size_t bytes>
void transpose(const Lines& in, std::size_t first, std::size_t count, Byte* __restrict out) {
  constexpr std::size_t ahead = 24;  // lines: they lie too far apart for the hardware to foresee
  const auto [data, lines, stride] = in;
  for (std::size_t line = 0; line < lines; line += 4) {
    const std::size_t height = std::min<std::size_t>(4, lines - line);
    const Byte* from = data + line * stride + first * bytes;
    for (std::size_t i = ahead; i < std::min(ahead + 4, lines - line); ++i) {
      __builtin_prefetch(from + i * stride);
    }
    std::size_t row = 0;
    for (; bytes == 4 && height == 4 && row + 4 <= count; row += 4) {
      transpose_square(from + row * bytes, stride, out + (row * lines + line) * bytes,
                       lines * bytes);
    }
    for (; row < count; ++row) {
      for (std::size_t i = 0; i < height; ++i) {
        std::memcpy(out + (row * lines + line + i) * bytes, from + i * stride + row * bytes, bytes);
      }
    }
  }
}

// The columns sorted by group; empty if they are in order already.
std::vector<std::int32_t> read_input_order(const Tensor& tensor, int group_size) {
  std::vector<std::int32_t> groups(tensor.shape[0]);
  tensor.read(0, bytes_of(groups));
  const std::int64_t columns = std::ssize(groups);
  std::vector<std::int32_t> order(columns);
  std::vector<std::int32_t> filled(ceil_div(columns, group_size));
  for (std::int32_t column = 0; column < columns; ++column) {
    const std::int64_t group = groups[column];
    if (group < 0 || group >= std::ssize(filled) || filled[group] == group_size ||
        group * group_size + filled[group] == columns) {
      tensor.reject(fmt::format("does not divide the columns into groups of {}", group_size));
    }
    order[group * group_size + filled[group]++] = column;
  }
  return std::ranges::is_sorted(order) ? std::vector<std::int32_t>() : order;
}

float read_factor(const Tensor& tensor, bool divides) {
  const float stored = read_floats(tensor).front();
  const float factor = divides ? 0.5F / stored : 0.5F * stored;
  if (!std::isfinite(factor)) {
    tensor.reject(fmt::format("is {}, which is no scale", stored));
  }
  return factor;
}

class PackedMatrix : public WeightSource {
 public:
  PackedMatrix(const MatrixShape& shape, const PackedParts& parts)
      : WeightSource(shape),
        parts_(parts),
        order_(parts.groups ? read_input_order(*parts.groups, shape.layout.group)
                            : std::vector<std::int32_t>()),
        factor_(parts.factor ? read_factor(*parts.factor, parts.factor_divides) : 1) {}

  float factor() const override { return factor_; }
  std::span<const std::int32_t> input_order() const override { return order_; }

  void read(int first_row, int count, UnpackedRows& out) const final {
    out.resize(shape().layout, count, shape().columns);
    unpack(first_row, count, out);
    if (order_.empty()) {
      return;
    }
    std::vector<Byte> stored(order_.size());
    for (auto row = out.codes.begin(); row != out.codes.end(); row += std::ssize(stored)) {
      std::copy_n(row, stored.size(), stored.begin());
      std::ranges::transform(order_, row, [in = stored.data()](int column) { return in[column]; });
    }
  }

  std::unique_ptr<WeightSource> narrowed(int first_column, int count) const final {
    if (!order_.empty()) {
      return nullptr;
    }
    const auto cut = [&](Tensor& tensor, int columns_each) {
      const int first = first_column / columns_each;
      const int size = ceil_div(count, columns_each);
      tensor =
          parts_.packing == Packing::rows ? tensor.columns(first, size) : tensor.rows(first, size);
    };
    const Layout& layout = shape().layout;
    PackedParts parts = parts_;
    parts.groups.reset();
    cut(parts.codes, parts.packing == Packing::awq ? 1 : 8 * parts.codes.type.bytes / bits());
    cut(parts.scales, layout.group);
    if (parts.zeros) {
      cut(*parts.zeros, layout.group);
    }
    return packed_matrix({shape().rows, count, layout}, parts).open();
  }

 protected:
  // Fills `out`, with its columns as they are stored.
  virtual void unpack(int first_row, int count, UnpackedRows& out) const = 0;

  // One row of consecutive codes.
  void spread_codes(const Byte* in, Byte* out) const {
    if (shape().layout.bits == 4) {
      split_nibbles(in, out, shape().columns);
    } else {
      add_to_bytes(in, out, shape().columns, parts_.codes.type.name == "I8" ? 128 : 0);
    }
  }

  const PackedParts& parts() const { return parts_; }
  int bits() const { return shape().layout.bits; }
  int per_word() const { return 32 / bits(); }
  std::size_t columns() const { return shape().columns; }
  std::size_t groups() const { return shape().layout.groups(shape().columns); }

 private:
  PackedParts parts_;
  std::vector<std::int32_t> order_;
  float factor_;
};

class RowPacked final : public PackedMatrix {
 public:
  using PackedMatrix::PackedMatrix;

 private:
  void unpack(int first_row, int count, UnpackedRows& out) const override {
    const std::size_t row_bytes = parts().codes.row_bytes();
    std::vector<Byte> tile(tile_rows * row_bytes);
    for (int row = 0; row < count; ++row) {
      if (row % tile_rows == 0) {
        const int rows = std::min(tile_rows, count - row);
        parts().codes.read_rows(first_row + row, std::span(tile).first(rows * row_bytes));
      }
      spread_codes(&tile[row % tile_rows * row_bytes], &out.codes[row * columns()]);
    }
    const std::size_t scale_bytes = parts().scales.row_bytes();
    for_shared_rows(parts().scales, parts().scale_rows, first_row, count,
                    [&](int row, const Byte* in) {
                      std::memcpy(&out.scales[row * scale_bytes], in, scale_bytes);
                    });
    if (parts().zeros) {
      unpack_zeros(*parts().zeros, first_row, count, out.offsets.data());
    }
  }

  void unpack_zeros(const Tensor& zeros, int first_row, int count, Byte* out) const {
    const auto size = static_cast<int>(groups());
    if (zeros.type.name == "I8") {
      for_shared_rows(zeros, parts().scale_rows, first_row, count, [&](int row, const Byte* in) {
        add_to_bytes(in, out + row * groups(), size, 1 << (bits() - 1));
      });
    } else {
      for_shared_rows(zeros, per_word(), first_row, count, [&](int row, const Byte* in) {
        extract_field(in, out + row * groups(), size, (first_row + row) % per_word(), bits());
      });
    }
  }

  // Gives each of our rows the row of `tensor` that `sharing` of them have in common.
  template <class Use>
  static void for_shared_rows(const Tensor& tensor, int sharing, int first_row, int count,
                              Use use) {
    const int first = first_row / sharing;
    const std::size_t row_bytes = tensor.row_bytes();
    std::vector<Byte> stored(
        count == 0 ? 0 : ((first_row + count - 1) / sharing - first + 1) * row_bytes);
    tensor.read_rows(first, stored);
    for (int row = 0; row < count; ++row) {
      use(row, &stored[((first_row + row) / sharing - first) * row_bytes]);
    }
  }
};

// GPTQ and AWQ store the transpose, so one of our rows is spread over a whole tensor.
class ColumnPacked final : public PackedMatrix {
 public:
  ColumnPacked(const MatrixShape& shape, const PackedParts& parts)
      : PackedMatrix(shape, parts),
        codes_(parts.codes, shape.rows),
        scales_(parts.scales, shape.rows),
        zeros_(*parts.zeros, shape.rows) {}

 private:
  void unpack(int first_row, int count, UnpackedRows& out) const override {
    std::vector<Byte> tile;
    codes_.visit(first_row, count, [&](const Lines& lines, int first, int rows, std::size_t done) {
      if (parts().packing == Packing::awq) {
        unpack_along_rows(lines, first, rows, 0, tile, &out.codes[done * columns()]);
      } else {
        unpack_along_columns(lines, first, rows, tile, &out.codes[done * columns()]);
      }
    });
    const int scale_bytes = shape().layout.scale_bytes();
    scales_.visit(first_row, count, [&](const Lines& lines, int first, int rows, std::size_t done) {
      const auto turn = scale_bytes == 2 ? transpose<2> : transpose<4>;
      turn(lines, first, rows, &out.scales[done * groups() * scale_bytes]);
    });
    // One is added to every field of a word at once, carries included: that is how GPTQModel
    // subtracts it, and the only way in which a zero point of 0 survives.
    const std::uint32_t addend = parts().zeros_less_one ? 0xFFFFFFFFU / ((1U << bits()) - 1) : 0;
    out.offsets.resize(count * groups());
    zeros_.visit(first_row, count, [&](const Lines& lines, int first, int rows, std::size_t done) {
      unpack_along_rows(lines, first, rows, addend, tile, &out.offsets[done * groups()]);
    });
    if (const Layout& layout = shape().layout; layout.offsets == Offsets::fixed) {
      const auto all_are = [&](int zero) {
        return std::ranges::count(out.offsets, Byte(zero)) == std::ssize(out.offsets);
      };
      // Some symmetric files claim the convention that subtracts one, and do not follow it.
      if (!all_are(layout.zero) && !(parts().zeros_less_one && all_are(layout.zero + 1))) {
        parts().zeros->reject(
            fmt::format("has a zero point other than {}, but the settings say that it is symmetric",
                        layout.zero));
      }
      out.offsets.clear();
    }
  }

  // Each word holds consecutive columns of one row.
  void unpack_along_columns(const Lines& lines, int first, int count, std::vector<Byte>& tile,
                            Byte* out) const {
    const std::size_t row_bytes = 4 * lines.count;
    tile.resize(tile_rows * row_bytes);
    for (int row = 0; row < count; ++row) {
      if (row % tile_rows == 0) {
        transpose<4>(lines, first + row, std::min(tile_rows, count - row), tile.data());
      }
      spread_codes(&tile[row % tile_rows * row_bytes], out + row * columns());
    }
  }

  // Each word holds one column of several rows.
  void unpack_along_rows(const Lines& lines, int first, int count, std::uint32_t addend,
                         std::vector<Byte>& tile, Byte* out) const {
    const std::size_t row_bytes = 4 * lines.count;
    const int first_word = first / per_word();
    const int words = (first + count - 1) / per_word() - first_word + 1;
    tile.resize(words * row_bytes);
    transpose<4>(lines, first_word, words, tile.data());
    for (std::size_t at = 0; addend != 0 && at < tile.size(); at += 4) {
      std::uint32_t word = 0;
      std::memcpy(&word, &tile[at], 4);
      word += addend;
      std::memcpy(&tile[at], &word, 4);
    }
    for (int row = first; row < first + count; ++row) {
      const int place = parts().packing == Packing::awq ? awq_places[row % 8] : row % per_word();
      extract_field(&tile[(row / per_word() - first_word) * row_bytes],
                    out + (row - first) * lines.count, static_cast<int>(lines.count), place,
                    bits());
    }
  }

  Strips codes_;
  Strips scales_;
  Strips zeros_;
};

}  // namespace

Shape word_shape(Packing packing, int rows, int columns, int bits) {
  const auto words = [&](int codes) { return ceil_div(codes * bits, 32); };
  switch (packing) {
    case Packing::gptq:
      return {words(columns), rows};
    case Packing::awq:
      return {columns, words(rows)};
    default:
      return {rows, words(columns)};
  }
}

StoredMatrix packed_matrix(const MatrixShape& shape, const PackedParts& parts) {
  return parts.packing == Packing::rows
             ? stored_matrix<RowPacked>(parts.codes.name, shape, parts)
             : stored_matrix<ColumnPacked>(parts.codes.name, shape, parts);
}

}  // namespace headgate::engine
