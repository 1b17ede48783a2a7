#include "engines/common/cuda/block_operations.h"
#include "engines/common/cuda/kernel.cuh"
#include "engines/common/cuda/mailbox.h"
#include "engines/common/weights/numbers.h"

namespace headgate::engine::cuda {
namespace {

constexpr int convolution_warps = 32;

struct ConvolutionShared {
  float slots[convolution_warps];
  float scales[max_block_taps];  // of the rows that the taps reach
};

// A block of threads for each row.
__global__ void __launch_bounds__(convolution_warps* warp_lanes, 1)
    convolution_kernel(BlockConvolution op) {
  auto& shared = *shared_memory<ConvolutionShared>();
  const int row = static_cast<int>(blockIdx.x);
  const int taps = op.taps_of(row);
  const Input& input = op.input;
  for (int tap = 0; tap < taps; ++tap) {
    const float* values = row_of(input.values, row - tap, op.width);
    const float scale =
        input.norm ? block_inverse_rms(values, op.width, input.epsilon, shared.slots) : 1;
    if (thread_index() == 0) {
      shared.scales[tap] = scale;
    }
  }
  __syncthreads();
  float* output = row_of(op.output, row, op.width);
  for (int column = thread_index(); column < op.width; column += block_threads()) {
    float sum = 0;
    for (int tap = 0; tap < taps; ++tap) {
      sum += op.tap(row, tap, column) * shared.scales[tap] *
             row_of(input.values, row - tap, op.width)[column];
    }
    sum *= input.norm ? input.norm[column] : 1;
    output[column] = op.accumulate ? output[column] + sum : sum;
  }
}

// By a whole warp.
__device__ float affinity(const SelectDrafts& op, int place, Token previous, Token candidate) {
  const float* hidden = row_of(op.hidden, place, op.rank);
  const std::uint16_t* before = row_of(op.predecessors, previous, op.rank);
  const std::uint16_t* after = row_of(op.successors, candidate, op.rank);
  float sum = 0;
  for (int i = lane_index(); i < op.rank; i += warp_lanes) {
    sum += from_bf16(before[i]) * hidden[i] * from_bf16(after[i]);
  }
  return warp_reduce(sum, Sum());
}

// A warp scores each candidate. Then each warp finds the winner for itself, a lane for a candidate.
__device__ Token select(const SelectDrafts& op, int place, const Draw& draw, Token previous) {
  float* scores = shared_memory<float>();
  const auto& listed = op.listed[place].top;
  const protocol::TokenLogprob own = listed[warp_index()];
  const float score = candidate_score(draw, own, affinity(op, place, previous, own.token));
  if (lane_index() == 0) {
    scores[warp_index()] = score;
  }
  __syncthreads();
  Rank rank = 0;
  if (const int index = lane_index(); index < op.candidates) {
    const std::span<const float> all(scores, op.candidates);
    rank = rank_of(candidate_standing(draw, all, index, listed[index].token), index);
  }
  __syncthreads();
  return listed[index_of(warp_reduce(rank, Max()))].token;
}

// A block of threads for each of the draws, which are on the card.
__global__ void __launch_bounds__(protocol::max_top_logprobs* warp_lanes, 1)
    selection_kernel(SelectDrafts op) {
  Draw draw = op.draws[blockIdx.x];
  Token token = draw.cursor->tokens[0];
  for (; draw.depth < op.depth; ++draw.depth) {
    const int place = static_cast<int>(blockIdx.x) * op.depth + draw.depth;
    token = op.listed[place].token < 0 ? 0 : select(op, place, draw, token);
    if (thread_index() == 0) {
      draw.cursor->tokens[draw.depth + 1] = token;
    }
  }
}

}  // namespace

void run_convolution(const Stream& stream, const BlockConvolution& operation) {
  const int warps = std::min(ceil_div(operation.width, 4 * warp_lanes), convolution_warps);
  launch(stream, convolution_kernel, dim3(operation.input.rows), warps * warp_lanes,
         sizeof(ConvolutionShared), operation);
}

void run_selection(const Workspace& workspace, const SelectDrafts& operation) {
  SelectDrafts sent = operation;
  sent.draws = {workspace.mailbox.send(operation.draws), operation.draws.size()};
  launch(workspace.stream, selection_kernel, dim3(sent.draws.size()), sent.candidates * warp_lanes,
         sent.candidates * sizeof(float), sent);
}

}  // namespace headgate::engine::cuda
