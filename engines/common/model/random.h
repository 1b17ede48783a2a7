// Seeded random weights in any layout, made as they are read. They are scaled so that activations
// keep their size from layer to layer. For self-tests, tests and benchmarks.
#pragma once

#include <cstdint>
#include <vector>

#include "engines/common/model/weights.h"

namespace headgate::engine {

// Uniform between the two bounds.
std::vector<float> random_floats(std::size_t count, std::uint64_t seed, float low, float high);

// Its weights deviate by about 1/√columns.
class RandomMatrix final : public WeightSource {
 public:
  RandomMatrix(const MatrixShape& shape, std::uint64_t seed, bool reorder_input = false);

  float factor() const override;
  std::span<const std::int32_t> input_order() const override { return order_; }
  void read(int first_row, int count, UnpackedRows& out) const override;

 private:
  std::uint64_t seed_;
  float scale_;  // the typical one
  std::vector<std::int32_t> order_;
};

class RandomWeights final : public ModelWeights {
 public:
  RandomWeights(ModelSpec spec, const Layout& layout, std::uint64_t seed)
      : spec_(std::move(spec)), layout_(layout), seed_(seed) {}

  const ModelSpec& spec() const override { return spec_; }
  std::unique_ptr<WeightSource> matrix(const TensorSpec& tensor, int index) const override;
  std::vector<float> vector(const TensorSpec& tensor) const override;

 private:
  ModelSpec spec_;
  Layout layout_;
  std::uint64_t seed_;
};

}  // namespace headgate::engine
