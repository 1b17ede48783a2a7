// From a token's floats to its records (product.h). A lane takes 16 consecutive columns, so it
// stores whole pieces and shares its scale with one or three neighbours.
//
//   Family::integer  64 bytes; for each 32 columns a scale; for each the scale × their sum
//   Family::half     64 F16 numbers; then their unit (tiles.h)
//   Family::fp8      the same, with each 16 columns in the order that widen_fp8 gives the weights
//   Family::single   64 F16 numbers; their 64 remainders; their unit
#pragma once

#include "engines/common/cuda/codes.cuh"
#include "engines/common/cuda/product.h"
#include "engines/common/cuda/rounding.h"

namespace headgate::engine::cuda {

inline constexpr int lane_columns = 16;
inline constexpr int warp_spans = warp_lanes * lane_columns / span_columns;

using LaneValues = float[lane_columns];

// One token's activations, in the order of a matrix's columns.
class TokenReader {
 public:
  __device__ TokenReader(const Tokens& tokens, const TiledMatrix& matrix, int token)
      : values_(row_of(tokens.input.values, tokens.input_rows ? tokens.input_rows[token] : token,
                       matrix.columns)),
        norm_(tokens.input.norm),
        order_(matrix.input_orders && tokens.matrices
                   ? row_of(matrix.input_orders, tokens.matrices[token], matrix.columns)
                   : matrix.input_orders),
        columns_(matrix.columns) {}

  // Times the norm's weights. `to` is zero on entry, and stays so past the last column. Adds the
  // bare values' squares to `squares`: the norm's divisor is applied later, to a scale or to a
  // result.
  __device__ void read(int first, LaneValues& to, float& squares) const {
    const auto addresses =
        reinterpret_cast<std::uintptr_t>(values_) | reinterpret_cast<std::uintptr_t>(norm_);
    if (first >= columns_) {
      return;
    }
    if (order_ == nullptr && addresses % piece_bytes == 0 && first + lane_columns <= columns_) {
      read_pieces(first, to, squares);
      return;
    }
#pragma unroll
    for (int i = 0; i < lane_columns; ++i) {
      const int place = min(first + i, columns_ - 1);
      const int column = order_ ? order_[place] : place;
      const float value = first + i < columns_ ? values_[column] : 0;
      squares += value * value;
      to[i] = norm_ ? value * norm_[column] : value;
    }
  }

 private:
  __device__ void read_pieces(int first, LaneValues& to, float& squares) const {
    using Four = Vector<float, 4>;
    Four values[4];
    Four weights[4];
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
      values[piece] = reinterpret_cast<const Four*>(values_ + first)[piece];
      weights[piece] =
          norm_ ? reinterpret_cast<const Four*>(norm_ + first)[piece] : Four{1, 1, 1, 1};
    }
#pragma unroll
    for (int i = 0; i < lane_columns; ++i) {
      const float value = values[i / 4].at[i % 4];
      squares += value * value;
      to[i] = value * weights[i / 4].at[i % 4];
    }
  }

  const float* values_;
  const float* norm_;
  const std::int32_t* order_;
  int columns_;
};

__device__ inline std::uint32_t largest_magnitude(const LaneValues& values) {
  std::uint32_t largest = 0;
#pragma unroll
  for (const float value : values) {
    largest = max(largest, magnitude_bits(value));
  }
  return largest;
}

// The whole warp. `record` is null in lanes that have nothing to store.
__device__ inline void store_bytes(const LaneValues& values, float factor, std::byte* record) {
  constexpr int lanes = rounding_columns / lane_columns;
  const float scale = byte_scale(warp_reduce<lanes>(largest_magnitude(values), Max()));
  const float inverse = 1 / scale;
  Piece piece;
  std::uint32_t sum = 0;
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    std::uint32_t bytes[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bytes[i] = round_to_byte(values[4 * word + i], inverse);
      sum += bytes[i] - pivot_bits;
    }
    piece.at[word] = permute_bytes(permute_bytes(bytes[0], bytes[1], 0x40),
                                   permute_bytes(bytes[2], bytes[3], 0x40), 0x5410);
  }
  const auto total = static_cast<float>(static_cast<int>(warp_reduce<lanes>(sum, Sum())));
  if (record != nullptr) {
    const int part = lane_index() % 4;
    reinterpret_cast<Piece*>(record)[part] = piece;
    reinterpret_cast<float*>(record + span_columns)[part / 2 + part % 2 * 2] =
        scale * factor * (part % 2 == 0 ? 1 : total);
  }
}

template <Family F>
__device__ inline void store_halves(const LaneValues& values, float factor, std::byte* record) {
  const float unit =
      unit_for(std::bit_cast<float>(warp_reduce<4>(largest_magnitude(values), Max())));
  if (record == nullptr) {
    return;
  }
  const float inverse = 1 / unit;
  const int part = lane_index() % 4;
  auto* pieces = reinterpret_cast<Piece*>(record) + 2 * part;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Piece piece;
    Piece remainders;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const int column = F == Family::fp8 ? 4 * word + 1 - half : 8 * half + 2 * word;
      const float low = values[column] * inverse;
      const float high = values[column + (F == Family::fp8 ? 2 : 1)] * inverse;
      piece.at[word] = pack_halves(low, high);
      if constexpr (F == Family::single) {
        remainders.at[word] = pack_halves(low - half_to_float(piece.at[word] & 0xFFFF),
                                          high - half_to_float(piece.at[word] >> 16));
      }
    }
    pieces[half] = piece;
    if constexpr (F == Family::single) {
      pieces[8 + half] = remainders;
    }
  }
  reinterpret_cast<float*>(record + record_bytes(F) - piece_bytes)[part] = unit * factor;
}

// The whole warp makes a token's records for up to warp_spans from `first`, but not from `end` on.
// The first goes to `to`, and each next one `stride` bytes further. `factor` scales them.
template <Family F>
__device__ inline void make_records(const TokenReader& reader, int first, int end, float factor,
                                    std::byte* to, std::size_t stride, float& squares) {
  const int span = lane_index() / 4;
  const bool wanted = first + span < end;
  LaneValues values = {};
  if (wanted) {
    reader.read(first * span_columns + lane_index() * lane_columns, values, squares);
  }
  std::byte* record = wanted ? to + span * stride : nullptr;
  if constexpr (F == Family::integer) {
    store_bytes(values, factor, record);
  } else {
    store_halves<F>(values, factor, record);
  }
}

// What a block finds by reading all of a token. It is also a barrier.
struct TokenSurvey {
  float factor = 1;  // the inverse of the norm's divisor
  float largest = 0;
};

__device__ inline TokenSurvey survey_token(const TokenReader& reader, const Input& input,
                                           int columns) {
  float squares = 0;
  std::uint32_t largest = 0;
  for (int first = thread_index() * lane_columns; first < columns;
       first += block_threads() * lane_columns) {
    LaneValues values = {};
    reader.read(first, values, squares);
    largest = max(largest, largest_magnitude(values));
  }
  squares = block_reduce(squares, Sum(), shared_memory<float>());
  largest = block_reduce(largest, Max(), shared_memory<std::uint32_t>());
  return {input.norm ? inverse_rms(squares, columns, input.epsilon) : 1,
          std::bit_cast<float>(largest)};
}

}  // namespace headgate::engine::cuda
