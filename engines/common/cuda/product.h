// The one matrix product: weights are decoded in registers and multiplied on tensor cores, in F16
// with F32 sums. Decode, prefill and experts differ only in the shape of a block.
#pragma once

#include "engines/common/cuda/rows.h"

namespace headgate::engine::cuda {

// What becomes of a result.
enum class Finish : std::uint8_t {
  store,
  add,   // output += result
  gate,  // output = silu(output) × result × sigmoid(row_gate)
};

struct Destination {
  float* output = nullptr;  // [operand rows][the matrix's rows]
  Finish finish = Finish::store;
  const float* bias = nullptr;
  const float* row_gate = nullptr;
};

// Consecutive rows of an operand that meet one matrix of a stack.
struct RowGroup {
  int matrix = 0;
  int first = 0;
  int count = 0;  // 0 in a group that is not used
};

// Without groups, every row meets the first matrix.
struct RowGroups {
  const RowGroup* groups = nullptr;  // in device memory
  int count = 0;
  int size = 0;  // the most rows in one, from group_size
};

// The rows that one block should take, when about `rows` meet each matrix.
int group_size(const TiledMatrix& matrix, int rows);

// Of Workspace::arrivals, and of the scratch that multiply takes.
int arrival_counters(int multiprocessors);
void plan_product(Arena& scratch, int multiprocessors);

void multiply(Workspace workspace, const Operand& operand, const TiledMatrix& matrix,
              const RowGroups& groups, const Destination& destination);

}  // namespace headgate::engine::cuda
