// The operations that are matrix products and nothing else.
#pragma once

#include "engines/common/cuda/product.h"

namespace headgate::engine::cuda {

// Products of one input with several matrices. The input is prepared again only for a matrix that
// needs it in another form.
class Products {
 public:
  // With `sources`, there are `rows` operand rows, each taken from some row of the input.
  Products(const Workspace& workspace, const Input& input, int rows, const RowSources& sources = {},
           const RowGroups& groups = {});

  void multiply(const Matrix& weights, const Destination& destination);
  void swiglu(const Matrix& gate, const Matrix& up, const float* row_gate, float* output);

 private:
  Workspace workspace_;
  Input input_;
  int rows_;
  RowSources sources_;
  RowGroups groups_;
  const TiledMatrix* prepared_for_ = nullptr;
};

void plan_products(Arena& scratch, int rows, int columns, int multiprocessors);

}  // namespace headgate::engine::cuda
