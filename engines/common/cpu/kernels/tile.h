// The one floating-point product: some rows of floats times a panel. Matrices, cached keys, cached
// values and recurrent states are all stored as panels, so all of them use it.
#pragma once

#include "engines/common/cpu/kernels/simd.h"

namespace headgate::engine::cpu::HEADGATE_ISA {

// How far ahead of its reads a stream from memory is prefetched.
inline constexpr int prefetch_bytes = 2048;

template <int Bytes>
void prefetch(const std::uint8_t* stream) {
  HEADGATE_UNROLL
  for (int line = 0; line < Bytes; line += 64) {
    __builtin_prefetch(stream + prefetch_bytes + line);
  }
}

// A panel's codes come in units of one or two columns; `read` gives one vector of one column.
template <Codes Kind>
struct Unit {
  static constexpr int columns = Kind == Codes::bf16 ? 2 : 1;
  static constexpr int row_bytes = Kind == Codes::fp8 ? 1 : (Kind == Codes::f16 ? 2 : 4);
  static constexpr int bytes = row_bytes * panel_rows;

  static Floats read(const std::uint8_t* unit, int vector, int column) {
    const std::uint8_t* from = unit + vector * lanes * row_bytes;
    if constexpr (Kind == Codes::bf16) {
      const auto pair = load<Words>(from);
      return as<Floats>(column == 0 ? pair << 16 : pair & 0xFFFF0000U);
    } else if constexpr (Kind == Codes::f16) {
      return load_f16(from);
    } else if constexpr (Kind == Codes::fp8) {
      return load_fp8(from);
    } else {
      return load(from);
    }
  }
};

struct FloatRows {
  const float* values;
  std::ptrdiff_t stride;
  int count;
};

template <Codes Kind, int Rows, int Vectors, class Finish>
void multiply_tile(const std::uint8_t* codes, int columns, const FloatRows& input, int first_row,
                   int first_vector, const Finish& finish) {
  Floats sums[Rows][Vectors] = {};
  const float* values = input.values + first_row * input.stride;
  for (const float* end = values + columns; values < end; codes += Unit<Kind>::bytes) {
    if constexpr (Vectors == panel_vectors) {
      prefetch<Unit<Kind>::bytes>(codes);
    }
    HEADGATE_UNROLL
    for (int column = 0; column < Unit<Kind>::columns; ++column, ++values) {
      Floats weights[Vectors];
      HEADGATE_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        weights[vector] = Unit<Kind>::read(codes, first_vector + vector, column);
      }
      HEADGATE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Floats value = splat(values[row * input.stride]);
        HEADGATE_UNROLL
        for (int vector = 0; vector < Vectors; ++vector) {
          sums[row][vector] += weights[vector] * value;
        }
      }
    }
  }
  HEADGATE_UNROLL
  for (int row = 0; row < Rows; ++row) {
    HEADGATE_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      finish(first_row + row, (first_vector + vector) * lanes, sums[row][vector]);
    }
  }
}

// Calls finish(input row, first of `lanes` panel rows, their sums) for every part of the result.
template <Codes Kind, int Rows = tile_sums / 2, class Finish>
void multiply_floats(const void* codes, int columns, const FloatRows& input, const Finish& finish,
                     int row = 0) {
  constexpr int vectors = Rows * panel_vectors <= tile_sums ? panel_vectors : 2;
  for (; row + Rows <= input.count; row += Rows) {
    for (int vector = 0; vector < panel_vectors; vector += vectors) {
      multiply_tile<Kind, Rows, vectors>(static_cast<const std::uint8_t*>(codes), columns, input,
                                         row, vector, finish);
    }
  }
  if constexpr (Rows > 1) {
    multiply_floats<Kind, (Rows + 1) / 2>(codes, columns, input, finish, row);
  }
}

// output[row][32] = sums + keep × what was there, which must be finite.
struct Update {
  float* output;
  std::ptrdiff_t stride = panel_rows;
  float keep = 1;

  void operator()(int row, int first, Floats sums) const {
    float* place = output + row * stride + first;
    store(place, sums + keep * load(place));
  }
};

struct Overwrite {
  float* output;
  std::ptrdiff_t stride = panel_rows;

  void operator()(int row, int first, Floats sums) const {
    store(output + row * stride + first, sums);
  }
};

}  // namespace headgate::engine::cpu::HEADGATE_ISA
