#include <array>

#include "engines/common/cuda/experts.h"
#include "engines/common/cuda/kernel.cuh"
#include "engines/common/cuda/matrix.h"

namespace headgate::engine::cuda {
namespace {

constexpr int threads = 256;
constexpr int max_routing_warps = 32;

// A choice is one of a row's `active` experts. A slot is its place once sorted by expert.
struct Routing {
  int choices;
  int group_count;     // enough however the choices fall
  int* experts;        // [choices]
  float* weights;      // [choices]
  int* slots;          // [choices]
  int* slot_rows;      // [choices]
  int* slot_experts;   // [choices]
  TokenGroup* groups;  // [group_count]
  float* activations;  // [choices][width], by slot
  float* results;      // [choices][hidden], by slot
};

Routing take_routing(Arena& scratch, const ExpertsShape& shape, int rows, int hidden,
                     int group_size) {
  const int choices = rows * shape.active;
  const int group_count = std::min(choices, choices / group_size + shape.count);
  const std::size_t count = choices;
  return {.choices = choices,
          .group_count = group_count,
          .experts = scratch.take<int>(count),
          .weights = scratch.take<float>(count),
          .slots = scratch.take<int>(count),
          .slot_rows = scratch.take<int>(count),
          .slot_experts = scratch.take<int>(count),
          .groups = scratch.take<TokenGroup>(group_count),
          .activations = scratch.take<float>(count * shape.width),
          .results = scratch.take<float>(count * hidden)};
}

// The whole warp.
__device__ void choose(const ExpertsShape& shape, const float* router_logits, int row,
                       const Routing& routing) {
  const float* logits = row_of(router_logits, row, shape.count);
  int* experts = row_of(routing.experts, row, shape.active);
  float* weights = row_of(routing.weights, row, shape.active);
  Rank rank = above_all_ranks;
  float largest = 0;
  float total = 0;
  for (int choice = 0; choice < shape.active; ++choice) {
    rank = warp_reduce(best_below(rank, logits, lane_index(), warp_lanes, shape.count), Max());
    largest = choice == 0 ? logits[index_of(rank)] : largest;
    total += expf(logits[index_of(rank)] - largest);
    if (lane_index() == choice % warp_lanes) {
      experts[choice] = index_of(rank);
    }
  }
  if (!shape.normalize) {
    total = 0;
    for (int expert = lane_index(); expert < shape.count; expert += warp_lanes) {
      total += expf(logits[expert] - largest);
    }
    total = warp_reduce(total, Sum());
  }
  for (int choice = lane_index(); choice < shape.active; choice += warp_lanes) {
    weights[choice] = expf(logits[experts[choice]] - largest) / total;
  }
}

// One warp, with a run of experts for each lane. Each count becomes its expert's first slot.
__device__ void list_groups(int experts, int group_size, int* counts, TokenGroup* groups) {
  const int first = experts * lane_index() / warp_lanes;
  const int end = experts * (lane_index() + 1) / warp_lanes;
  int slot = 0;
  int group = 0;
  for (int expert = first; expert < end; ++expert) {
    slot += counts[expert];
    group += ceil_div(counts[expert], group_size);
  }
  slot = running_sum(slot) - slot;
  group = running_sum(group) - group;
  for (int expert = first; expert < end; ++expert) {
    const int count = counts[expert];
    for (int done = 0; done < count; done += group_size) {
      groups[group++] = {expert, slot + done, min(group_size, count - done)};
    }
    counts[expert] = slot;
    slot += count;
  }
}

// The whole block: a counting sort. The order within an expert depends on timing, but no result
// does.
__device__ void sort_choices(const ExpertsShape& shape, int group_size, const Routing& routing) {
  int* counts = shared_memory<int>();
  for (int expert = thread_index(); expert < shape.count; expert += block_threads()) {
    counts[expert] = 0;
  }
  for (int group = thread_index(); group < routing.group_count; group += block_threads()) {
    routing.groups[group] = {};
  }
  __syncthreads();
  for (int choice = thread_index(); choice < routing.choices; choice += block_threads()) {
    atomicAdd(&counts[routing.experts[choice]], 1);
  }
  __syncthreads();
  if (warp_index() == 0) {
    list_groups(shape.count, group_size, counts, routing.groups);
  }
  __syncthreads();
  for (int choice = thread_index(); choice < routing.choices; choice += block_threads()) {
    const int expert = routing.experts[choice];
    const int slot = atomicAdd(&counts[expert], 1);
    routing.slots[choice] = slot;
    routing.slot_rows[slot] = choice / shape.active;
    routing.slot_experts[slot] = expert;
  }
}

// A warp chooses for each of `rows`. A grid of one block then sorts all choices.
__global__ void __launch_bounds__(max_routing_warps* warp_lanes)
    route_kernel(ExpertsShape shape, const float* router_logits, int rows, int group_size,
                 Routing routing) {
  if (const int row = static_cast<int>(blockIdx.x) * block_warps() + warp_index(); row < rows) {
    choose(shape, router_logits, row, routing);
  }
  if (gridDim.x == 1) {
    sort_choices(shape, group_size, routing);
  }
}

// A thread for each output, which adds its row's choices in their order.
__global__ void combine_kernel(int active, int hidden, Routing routing, float* output) {
  const int row = static_cast<int>(blockIdx.x);
  const int column = static_cast<int>(blockIdx.y) * block_threads() + thread_index();
  if (column >= hidden) {
    return;
  }
  float sum = 0;
#pragma unroll 8
  for (int choice = row * active; choice < (row + 1) * active; ++choice) {
    sum += routing.weights[choice] * row_of(routing.results, routing.slots[choice], hidden)[column];
  }
  row_of(output, row, hidden)[column] += sum;
}

}  // namespace

void plan_experts(Arena& scratch, const StepLimits& limits) {
  const Routing routing = take_routing(scratch, limits.experts, limits.tokens, limits.columns, 1);
  Products::plan_grouped(scratch, routing.choices, limits.columns);
}

void run_experts(Workspace workspace, const Products& products, const Experts& operation) {
  const ExpertsShape& shape = operation.shape;
  const int rows = operation.input.rows;
  if (rows == 0) {
    return;
  }
  const int hidden = operation.down->shape().rows;
  // Twice the average, since some experts are chosen far more often than others.
  const int typical_rows = std::min(rows, ceil_div(2 * rows * shape.active, shape.count));
  const int size =
      Products::group_size({operation.gate, operation.up, operation.down}, typical_rows, rows);
  const Routing routing = take_routing(workspace.scratch, shape, rows, hidden, size);

  const int warps = std::clamp(rows, threads / warp_lanes, max_routing_warps);
  const auto route = [&](int blocks, int rows_to_choose) {
    launch(workspace.stream, route_kernel, dim3(blocks), warps * warp_lanes,
           sizeof(int) * shape.count, shape, operation.router_logits, rows_to_choose, size,
           routing);
  };
  route(ceil_div(rows, warps), rows);
  if (rows > warps) {
    route(1, 0);
  }

  const TokenGroups groups{routing.groups, routing.group_count, size};
  const std::array gate_and_up = {Target{tiled(*operation.gate), routing.activations},
                                  Target{tiled(*operation.up), routing.activations}};
  products.multiply(workspace.scratch,
                    {operation.input, routing.choices, routing.slot_rows, routing.slot_experts},
                    groups, gate_and_up, Finish::swiglu);
  products.multiply(
      workspace.scratch,
      {{routing.activations, routing.choices}, routing.choices, nullptr, routing.slot_experts},
      groups, std::array{Target{tiled(*operation.down), routing.results}}, Finish::store);
  launch(workspace.stream, combine_kernel, dim3(rows, ceil_div(hidden, threads)), threads, 0,
         shape.active, hidden, routing, operation.output);
}

}  // namespace headgate::engine::cuda
