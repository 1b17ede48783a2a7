// Activations times one panel of weights, in any layout, and what comes before and after.
#pragma once

#include "engines/common/cpu/kernels/math.h"
#include "engines/common/cpu/kernels/tile.h"

namespace headgate::engine::cpu::HEADGATE_ISA {

inline void quantize_step(const float* values, QuantizedStep& step) {
  Floats magnitude{};
  for (int i = 0; i < step_columns; i += lanes) {
    magnitude = max(magnitude, abs(load(values + i)));
  }
  const float top = max(max_lane(magnitude), 1e-30F);
  step.scale = top / 127;
  for (int half = 0; half < 2; ++half) {
    Floats sum{};
    for (int i = half * step_columns / 2; i < (half + 1) * step_columns / 2; i += lanes) {
      const Floats shifted = load(values + i) * (127 / top) + rounder;
      const auto bytes = to_bytes(as<Ints>(shifted) - as<std::int32_t>(rounder));
      std::memcpy(step.codes + i, &bytes, lanes);
      sum += shifted - rounder;
    }
    step.half_sums[half] = sum_lanes(sum) * step.scale;
  }
  step.sum = step.half_sums[0] + step.half_sums[1];
}

[[gnu::flatten]] inline void prepare(const InputRow& input, const Operand& operand, int token,
                                     float* spare) {
  float* row = operand.floats != nullptr ? operand.floats + token * operand.stride : spare;
  if (input.order == nullptr) {
    rms_norm(input.values, input.columns, input.norm, input.epsilon, row);
  } else {
    const float scale = inverse_rms(input.values, input.columns, input.epsilon);
    for (int column = 0; column < input.columns; ++column) {
      const int from = input.order[column];
      row[column] = input.values[from] * (input.norm != nullptr ? scale * input.norm[from] : 1);
    }
  }
  const int padded = round_up(input.columns, step_columns);
  for (int column = input.columns; column < padded; ++column) {
    row[column] = 0;
  }
  for (int step = 0; operand.steps != nullptr && step < padded / step_columns; ++step) {
    quantize_step(row + step * step_columns, operand.steps[step * operand.stride + token]);
  }
}

// A record's weights are scale × code − minimum, for each stored group.
struct alignas(64) GroupScales {
  float scale[block_columns / 16][panel_rows];
  float minimum[block_columns / 16][panel_rows];
};

// `index` counts numbers in the record's scales, `row` those in its block scales.
inline Floats load_scales(Scales kind, const Record& record, const std::uint8_t* data, int index,
                          int row) {
  switch (kind) {
    case Scales::f16:
      return load_f16(data + 2 * index);
    case Scales::two_level:
      return to_floats(load_integers<std::int8_t>(data + index)) *
             load_f16(data + record.block_scales + 2 * row);
    case Scales::bf16:
      return as<Floats>(
          __builtin_convertvector(load<Vector<std::uint16_t>>(data + 2 * index), Words) << 16);
    case Scales::fp8:
      return load_fp8(data + index) * 256;
    default:
      return load(data + 4 * index);
  }
}

// A kernel sees each code less `bias`.
inline void decode_scales(const Panel& panel, int block, int bias, GroupScales& out) {
  const Layout& layout = panel.format->layout;
  const Record record = panel.format->record(block);
  const std::uint8_t* data = panel.record(block);
  const Scales scales = layout.scales;
  const Offsets offsets = layout.offsets;
  const float factor = panel.factor;
  const auto zero = static_cast<float>((offsets == Offsets::fixed ? layout.zero : 0) - bias);
  for (int line = 0; line < record.bytes; line += 64) {
    prefetch<1>(data + line);
  }
  for (int group = 0; group < record.groups; ++group) {
    HEADGATE_UNROLL
    for (int row = 0; row < panel_rows; row += lanes) {
      const int index = group * panel_rows + row;
      const Floats scale = load_scales(scales, record, data, index, row) * factor;
      Floats minimum = scale * zero;
      if (offsets != Offsets::fixed) {
        const Floats unit = offsets == Offsets::zero_points
                                ? scale
                                : load_f16(data + record.block_minimums + 2 * row);
        minimum += unit * to_floats(load_integers<std::uint8_t>(data + record.offsets + index));
      }
      store(&out.scale[group][row], scale);
      store(&out.minimum[group][row], minimum);
    }
  }
}

inline constexpr int line_bytes = sizeof(Words);

template <int Bits>
Words read_plane(const std::uint8_t* plane, int quad) {
  const auto line = load<Words>(plane + quad / (8 / Bits) * line_bytes);
  return line >> (quad % (8 / Bits) * Bits) & 0x01010101U * ((1U << Bits) - 1);
}

// How a layout's codes become the unsigned bytes of a dot product.
template <int Bits, bool Table = false>
struct IntegerCodes {
  static constexpr int vector_bytes = Bits * line_bytes;  // in one step
  static constexpr int dot_bits = Table ? 8 : Bits;
  static constexpr int bias = dot_bias<dot_bits> - (Table ? 128 : 0);

  std::uint8_t table[16];

  explicit IntegerCodes(const Layout& layout) {
    for (int code = 0; Table && code < 16; ++code) {
      table[code] = layout.table[code] + 128;
    }
  }

  Words read(const std::uint8_t* step, int quad) const {
    constexpr int low = low_plane_bits(Bits);
    Words codes = read_plane<low>(step, quad);
    if constexpr (Bits > low) {
      codes |= read_plane<Bits - low>(step + low * line_bytes, quad) << low;
    }
    return Table ? look_up(table, codes) : codes;
  }
};

// One step of some of a panel's rows. Their codes are decoded once, into registers, and every token
// streams past them. A step has `Parts` groups, of which `group` is the first.
template <int Parts, class Decoder>
void multiply_step(const Decoder& decoder, const std::uint8_t* step, const GroupScales& scales,
                   int group, int first_row, std::span<const QuantizedStep> tokens,
                   float* __restrict sums) {
  constexpr int quads = step_quads / Parts;
  Words codes[dot_vectors][step_quads];
  HEADGATE_UNROLL
  for (int vector = 0; vector < dot_vectors; ++vector) {
    const std::uint8_t* lines = step + (first_row / lanes + vector) * Decoder::vector_bytes;
    // A few lines at a time: a processor drops prefetches that come in a burst.
    prefetch<Decoder::vector_bytes>(lines);
    HEADGATE_UNROLL
    for (int quad = 0; quad < step_quads; ++quad) {
      codes[vector][quad] = decoder.read(lines, quad);
    }
  }
  for (const QuantizedStep& token : tokens) {
    HEADGATE_UNROLL
    for (int vector = 0; vector < dot_vectors; ++vector) {
      const int row = first_row + vector * lanes;
      Floats sum = load(sums + row);
      HEADGATE_UNROLL
      for (int part = 0; part < Parts; ++part) {
        const Ints products = dot<Decoder::dot_bits, quads>(codes[vector] + part * quads,
                                                            token.codes + part * quads * 4);
        sum -= load(&scales.minimum[group + part][row]) *
               (Parts == 1 ? token.sum : token.half_sums[part]);
        sum += to_floats(products) * (load(&scales.scale[group + part][row]) * token.scale);
      }
      store(sums + row, sum);
    }
    sums += panel_rows;
  }
}

template <int Parts, class Decoder>
void multiply_steps(const Panel& panel, const Operand& operand, int first, int count, float* sums) {
  const PanelFormat& format = *panel.format;
  const Decoder decoder(format.layout);
  const int group_shift = __builtin_ctz(format.whole.group);
  const QuantizedStep* tokens = operand.steps + first;
  GroupScales scales;
  for (int block = 0; block < format.blocks(); ++block) {
    decode_scales(panel, block, Decoder::bias, scales);
    const int width = format.width(block);
    for (int column = 0; column < width; column += step_columns) {
      const std::uint8_t* step = panel.pieces[(block * block_columns + column) / step_columns];
      for (int row = 0; row < panel_rows; row += dot_vectors * lanes) {
        multiply_step<Parts>(decoder, step, scales, column >> group_shift, row,
                             std::span(tokens, count), sums);
      }
      tokens += operand.stride;
    }
  }
}

template <class Decoder>
[[gnu::flatten, gnu::noinline]] void multiply_integers(const Panel& panel, const Operand& operand,
                                                       int first, int count, float* sums) {
  if (panel.format->whole.group < step_columns) {
    multiply_steps<2, Decoder>(panel, operand, first, count, sums);
  } else {
    multiply_steps<1, Decoder>(panel, operand, first, count, sums);
  }
}

// A block at a time, which stays in the first-level cache while every token passes.
template <Codes Kind>
[[gnu::flatten, gnu::noinline]] void multiply_blocks(const Panel& panel, const Operand& operand,
                                                     int first, int count, float* sums) {
  const PanelFormat& format = *panel.format;
  const auto multiply_part = [&](int column, int width, const auto& finish) {
    PanelColumns part{panel.pieces, width / format.piece_columns, format.piece_columns};
    part.pieces.first += column / format.piece_columns;
    multiply_floats<Kind>(
        part, {operand.floats + first * operand.stride + column, operand.stride, count}, finish);
  };
  for (int block = 0; block < format.blocks(); ++block) {
    if constexpr (Kind == Codes::fp8) {
      const Record& record = format.record(block);
      GroupScales scales;
      decode_scales(panel, block, 0, scales);
      for (int group = 0; group < record.groups; ++group) {
        const int column = group * record.group;
        const auto add_scaled = [&](int token, int row, Floats products) {
          Update{sums}(token, row, products * 256 * load(&scales.scale[group][row]));
        };
        multiply_part(block * block_columns + column,
                      min(record.group, format.width(block) - column), add_scaled);
      }
    } else {
      multiply_part(block * block_columns, format.width(block), Update{sums});
    }
  }
}

inline auto product_for(Codes codes, int bits) {
  switch (codes) {
    case Codes::f32:
      return multiply_blocks<Codes::f32>;
    case Codes::f16:
      return multiply_blocks<Codes::f16>;
    case Codes::bf16:
      return multiply_blocks<Codes::bf16>;
    case Codes::fp8:
      return multiply_blocks<Codes::fp8>;
    case Codes::table:
      return multiply_integers<IntegerCodes<4, true>>;
    default:
      break;
  }
  switch (bits) {
    case 3:
      return multiply_integers<IntegerCodes<3>>;
    case 4:
      return multiply_integers<IntegerCodes<4>>;
    case 5:
      return multiply_integers<IntegerCodes<5>>;
    case 6:
      return multiply_integers<IntegerCodes<6>>;
    default:
      return multiply_integers<IntegerCodes<8>>;
  }
}

[[gnu::flatten]] inline void multiply(const Panel& panel, const Operand& operand, int first,
                                      int count, float* sums) {
  std::memset(sums, 0, sizeof(float) * panel_rows * count);
  product_for(panel.format->layout.codes, panel.format->layout.bits)(panel, operand, first, count,
                                                                     sums);
}

[[gnu::flatten]] inline void swiglu(const float* gates, float* ups, const float* row_gates,
                                    int count) {
  for (int token = 0; token < count; ++token) {
    const float weight = row_gates != nullptr ? sigmoid(row_gates[token]) : 1;
    for (int i = token * panel_rows; i < (token + 1) * panel_rows; i += lanes) {
      store(ups + i, silu(load(gates + i)) * load(ups + i) * weight);
    }
  }
}

[[gnu::flatten]] inline void store_sums(const float* sums, int count, const SumsTarget& target) {
  const auto [output, stride, rows, bias, accumulate, weight] = target;
  for (int token = 0; token < count; ++token) {
    for (int row = 0; row < rows; row += lanes) {
      float* place = output + token * stride + row;
      Floats value = load(sums + token * panel_rows + row);
      value += bias != nullptr ? load_some(bias + row, rows - row, 0) : Floats{};
      store_some(place, rows - row,
                 value * weight + (accumulate ? load_some(place, rows - row, 0) : Floats{}));
    }
  }
}

}  // namespace headgate::engine::cpu::HEADGATE_ISA
