#include "engines/common/cuda/linear.h"

#include "engines/common/cuda/matrix.h"

namespace headgate::engine::cuda {

Products::Products(const Workspace& workspace, const Input& input, int rows,
                   const RowSources& sources, const RowGroups& groups)
    : workspace_(workspace), input_(input), rows_(rows), sources_(sources), groups_(groups) {}

void Products::multiply(const Matrix& weights, const Destination& destination) {
  const TiledMatrix& matrix = tiled(weights);
  Workspace workspace = workspace_;
  const Operand operand = Operand::take(workspace.scratch, rows_, matrix.columns);
  if (prepared_for_ == nullptr || !share_operand(*prepared_for_, matrix)) {
    prepare_operand(workspace.stream, input_, matrix, sources_, operand);
    prepared_for_ = &matrix;
  }
  cuda::multiply(workspace, operand, matrix, groups_, destination);
}

void Products::swiglu(const Matrix& gate, const Matrix& up, const float* row_gate, float* output) {
  multiply(gate, {.output = output});
  multiply(up, {.output = output, .finish = Finish::gate, .row_gate = row_gate});
}

void plan_products(Arena& scratch, int rows, int columns, int multiprocessors) {
  Operand::take(scratch, rows, columns);
  plan_product(scratch, multiprocessors);
}

}  // namespace headgate::engine::cuda
