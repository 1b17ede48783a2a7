#include "engines/common/cuda/experts.h"
#include "engines/common/cuda/kernel.cuh"
#include "engines/common/cuda/linear.h"
#include "engines/common/cuda/matrix.h"

namespace headgate::engine::cuda {
namespace {

constexpr int threads = 256;

// A choice is one of a row's `active` experts. A slot is its place once sorted by expert.
struct Routing {
  int choices;
  int group_count;     // enough however the choices fall
  int* experts;        // [choices]
  float* weights;      // [choices]
  int* slots;          // [choices]
  int* slot_rows;      // [choices]
  int* slot_experts;   // [choices]
  RowGroup* groups;    // [group_count]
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
          .groups = scratch.take<RowGroup>(group_count),
          .activations = scratch.take<float>(count * shape.width),
          .results = scratch.take<float>(count * hidden)};
}

// A warp for each row.
__global__ void choose_kernel(ExpertsShape shape, const float* router_logits, Routing routing) {
  const float* logits = row_of(router_logits, blockIdx.x, shape.count);
  int* experts = row_of(routing.experts, blockIdx.x, shape.active);
  float* weights = row_of(routing.weights, blockIdx.x, shape.active);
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

// One block: a counting sort. The order within an expert depends on timing, but no result does.
__global__ void sort_kernel(ExpertsShape shape, int group_size, Routing routing) {
  int* counts = shared_memory<int>();      // [experts]
  int* next_slots = counts + shape.count;  // [experts]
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
  for (int expert = thread_index(); expert < shape.count; expert += block_threads()) {
    const int count = counts[expert];
    int slot = 0;
    int group = 0;
    for (int earlier = 0; count > 0 && earlier < expert; ++earlier) {
      slot += counts[earlier];
      group += divide_up(counts[earlier], group_size);
    }
    next_slots[expert] = slot;
    for (int done = 0; done < count; done += group_size) {
      routing.groups[group++] = {expert, slot + done, min(group_size, count - done)};
    }
  }
  __syncthreads();
  for (int choice = thread_index(); choice < routing.choices; choice += block_threads()) {
    const int expert = routing.experts[choice];
    const int slot = atomicAdd(&next_slots[expert], 1);
    routing.slots[choice] = slot;
    routing.slot_rows[slot] = choice / shape.active;
    routing.slot_experts[slot] = expert;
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
  for (int choice = row * active; choice < (row + 1) * active; ++choice) {
    sum += routing.weights[choice] * row_of(routing.results, routing.slots[choice], hidden)[column];
  }
  row_of(output, row, hidden)[column] += sum;
}

}  // namespace

void plan_experts(Arena& scratch, const StepLimits& limits, int multiprocessors) {
  const Routing routing = take_routing(scratch, limits.experts, limits.tokens, limits.columns, 1);
  plan_products(scratch, routing.choices, limits.columns, multiprocessors);
}

void run_experts(Workspace workspace, const Experts& operation) {
  const ExpertsShape& shape = operation.shape;
  const int rows = operation.input.rows;
  const int hidden = operation.down->shape().rows;
  // Twice the average, since some experts are chosen far more often than others.
  const int typical_rows = std::min(rows, divide_up(2 * rows * shape.active, shape.count));
  const int size = std::min({group_size(tiled(*operation.gate), typical_rows),
                             group_size(tiled(*operation.up), typical_rows),
                             group_size(tiled(*operation.down), typical_rows)});
  const Routing routing = take_routing(workspace.scratch, shape, rows, hidden, size);
  const Stream& stream = workspace.stream;
  launch(stream, choose_kernel, dim3(rows), warp_lanes, 0, shape, operation.router_logits, routing);
  launch(stream, sort_kernel, dim3(1), threads, 2 * sizeof(int) * shape.count, shape, size,
         routing);

  const RowGroups groups{routing.groups, routing.group_count, size};
  Products(workspace, operation.input, routing.choices, {routing.slot_rows, routing.slot_experts},
           groups)
      .swiglu(*operation.gate, *operation.up, nullptr, routing.activations);
  Products(workspace, {routing.activations, routing.choices}, routing.choices,
           {.matrices = routing.slot_experts}, groups)
      .multiply(*operation.down, {.output = routing.results});
  launch(stream, combine_kernel, dim3(rows, divide_up(hidden, threads)), threads, 0, shape.active,
         hidden, routing, operation.output);
}

}  // namespace headgate::engine::cuda
