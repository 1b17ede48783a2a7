// Both are a minute part of a block's pass, so every host device runs these definitions.

#include <algorithm>

#include "engines/common/device/host_device.h"
#include "engines/common/weights/numbers.h"

namespace headgate::engine {
namespace {

void add_tap(const BlockConvolution& op, int row, int tap, float* output) {
  const float* input = op.input.values + std::ptrdiff_t{row - tap} * op.width;
  const float scale = inverse_rms(op.input, input, op.width);
  for (int column = 0; column < op.width; ++column) {
    const float norm = op.input.norm != nullptr ? op.input.norm[column] : 1;
    output[column] += op.tap(row, tap, column) * (input[column] * scale * norm);
  }
}

float affinity(const SelectDrafts& op, int place, Token previous, Token candidate) {
  const float* hidden = op.hidden + std::ptrdiff_t{place} * op.rank;
  const std::uint16_t* before = op.predecessors + std::ptrdiff_t{previous} * op.rank;
  const std::uint16_t* after = op.successors + std::ptrdiff_t{candidate} * op.rank;
  float sum = 0;
  for (int i = 0; i < op.rank; ++i) {
    sum += from_bf16(before[i]) * hidden[i] * from_bf16(after[i]);
  }
  return sum;
}

Token select(const SelectDrafts& op, int place, const Draw& draw) {
  const auto& listed = op.listed[place].top;
  const Token previous = draw.cursor->tokens[draw.depth];
  std::array<float, protocol::max_top_logprobs> room{};
  const std::span scores = std::span(room).first(op.candidates);
  for (int index = 0; index < op.candidates; ++index) {
    scores[index] =
        candidate_score(draw, listed[index], affinity(op, place, previous, listed[index].token));
  }
  std::array<float, protocol::max_top_logprobs> standings{};
  int best = 0;
  for (int index = 0; index < op.candidates; ++index) {
    standings[index] = candidate_standing(draw, scores, index, listed[index].token);
    best = standings[index] > standings[best] ? index : best;
  }
  return listed[best].token;
}

}  // namespace

void HostDevice::run(const BlockConvolution& operation) {
  for (int row = 0; row < operation.input.rows; ++row) {
    float* output = operation.output + std::ptrdiff_t{row} * operation.width;
    if (!operation.accumulate) {
      std::fill_n(output, operation.width, 0.0F);
    }
    for (int tap = 0; tap < operation.taps_of(row); ++tap) {
      add_tap(operation, row, tap, output);
    }
  }
}

void HostDevice::run(const SelectDrafts& operation) {
  int place = 0;
  for (Draw draw : operation.draws) {
    for (; draw.depth < operation.depth; ++draw.depth, ++place) {
      draw.cursor->tokens[draw.depth + 1] =
          operation.listed[place].token < 0 ? 0 : select(operation, place, draw);
    }
  }
}

}  // namespace headgate::engine
