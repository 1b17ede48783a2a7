// A lane's share of a span of weights (tiles.h), from packed codes to F16 numbers.
#pragma once

#include "engines/common/cuda/kernel.cuh"
#include "engines/common/cuda/tiles.h"

namespace headgate::engine::cuda {

template <Encoding E>
class SpanCodes {
 public:
  // value(code) = gain × decoded − bias. A byte placed under the exponent of 1024 is the F16 number
  // 1024 + byte, and the bits of an E4M3 number placed in an F16 read 256 times too small.
  static constexpr float gain = E == Encoding::fp8 ? 256 : 1;
  static constexpr float bias = E == Encoding::fp8 ? 0 : E == Encoding::table ? 1024 + 128 : 1024;

  __device__ void load(const std::byte* tile, int span) {
#pragma unroll
    for (int word = 0; word < bits; ++word) {
      words_[word] =
          element_at<std::uint32_t>(tile, (span * bits + word) * warp_lanes + lane_index());
    }
  }

  // `pair` is a constant once loops are unrolled, so this is a few bit operations on registers.
  __device__ HalfPair decode(const TileFormat& format, int pair) const {
    constexpr HalfPair exponent_of_1024 = 0x64006400;
    if constexpr (!is_scaled(E)) {
      return words_[pair];
    } else if constexpr (E == Encoding::fp8) {
      const std::uint32_t codes = field<low>(0, pair);
      return ((codes & 0x00800080U) << 8) | ((codes & 0x007F007FU) << 7);
    } else if constexpr (E == Encoding::table) {
      const std::uint32_t word = words_[field_word(low, pair)];
      const std::uint32_t bytes = __byte_perm(look_up(format, word), look_up(format, word >> 16),
                                              0x0400 + 0x0101 * (pair % 4));
      return (bytes & 0x00FF00FFU) | exponent_of_1024;
    } else if constexpr (bits == low) {
      return field<low>(0, pair) | exponent_of_1024;
    } else {
      return field<low>(0, pair) | (field<bits - low>(low, pair) << low) | exponent_of_1024;
    }
  }

  // The second term of two_half weights.
  __device__ HalfPair remainder(int pair) const { return words_[low + pair]; }

 private:
  static constexpr int bits = code_bits(E);
  static constexpr int low = low_field_bits(E);

  template <int Width>
  __device__ std::uint32_t field(int first_word, int pair) const {
    constexpr std::uint32_t mask = ((1U << Width) - 1) * 0x00010001U;
    return (words_[first_word + field_word(Width, pair)] >> field_shift(Width, pair)) & mask;
  }

  // The table's bytes for the low four nibbles. One permute reaches eight bytes, so each half of
  // the table is tried, and a nibble's top bit chooses between them.
  __device__ static std::uint32_t look_up(const TileFormat& format, std::uint32_t nibbles) {
    const std::uint32_t first = __byte_perm(format.table[0], format.table[1], nibbles & 0x7777);
    const std::uint32_t second = __byte_perm(format.table[2], format.table[3], nibbles & 0x7777);
    return __byte_perm(first, second, 0x3210 | ((nibbles & 0x8888) >> 1));
  }

  std::uint32_t words_[bits];
};

}  // namespace headgate::engine::cuda
