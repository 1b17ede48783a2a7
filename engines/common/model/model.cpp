#include "engines/common/model/model.h"

#include <algorithm>
#include <numeric>

namespace headgate::engine {
namespace {

constexpr int outside_layers = -1;

std::size_t row_bytes(int rows, int width) {
  return sizeof(float) * rows * width;
}

}  // namespace

StepLimits step_limits(const ModelSpec& spec, const Capacity& capacity) {
  StepLimits limits{.tokens = capacity.step_tokens,
                    .sequences = capacity.sequences,
                    .outputs = capacity.outputs,
                    .context = capacity.context,
                    .vocabulary = spec.vocabulary,
                    .attention = spec.attention,
                    .delta_net = spec.delta_net,
                    .experts = spec.experts};
  for (const TensorSpec& tensor : tensors_of(spec)) {
    if (tensor.is_matrix()) {
      limits.columns = std::max(limits.columns, tensor.columns);
      limits.rows = std::max(limits.rows, tensor.id.layer < 0 ? 0 : tensor.rows);
    }
  }
  return limits;
}

Footprint Model::measure(const Device& device, const ModelWeights& weights,
                         const Capacity& capacity) {
  const ModelSpec& spec = weights.spec();
  Footprint footprint = Layers::measure(device, weights, capacity);
  footprint += {.weights = Tensors::bytes(device, weights, outside_layers),
                .scratch = row_bytes(capacity.step_tokens + capacity.outputs, spec.hidden) +
                           Logits::bytes(spec, capacity.outputs)};
  return footprint;
}

Model::Model(Device& device, const ModelWeights& weights, const Capacity& capacity,
             Collective* collective)
    : device_(device),
      collective_(collective),
      spec_(weights.spec()),
      outside_(device, weights, outside_layers),
      layers_(device, weights, capacity, collective),
      residual_(device.allocate(row_bytes(capacity.step_tokens, spec_.hidden))),
      final_(device.allocate(row_bytes(capacity.outputs, spec_.hidden))),
      logits_(device, spec_, capacity.outputs, collective) {}

float* Model::forward(const Batch& batch, const Watcher& watcher) {
  device_.begin_pass(batch);
  const int rows = static_cast<int>(batch.tokens.size());
  embed(floats(residual_), rows);
  for (int layer = 0; layer < layers_.size(); ++layer) {
    layers_.run(layer, floats(residual_), rows);
    if (watcher) {
      watcher(layer, floats(residual_));
    }
  }
  if (batch.output_rows.empty()) {
    return logits_.values();
  }
  Input input = hidden(static_cast<int>(batch.output_rows.size()));
  if (batch.output_rows.size() < batch.tokens.size()) {
    device_.gather(input.values, spec_.hidden, floats(final_));
    input.values = floats(final_);
  }
  return logits_.of(input, outside_.matrix(spec_.tied_output ? Role::embedding : Role::output));
}

// Of the ranks, one has a token's row and the others give zeros.
void Model::embed(float* output, int rows) {
  const auto before = std::span(spec_.shard.vocabularies).first(spec_.shard.rank);
  device_.embed(*outside_.matrix(Role::embedding), std::reduce(before.begin(), before.end()),
                output);
  if (collective_ != nullptr) {
    collective_->all_reduce(output, static_cast<std::size_t>(rows) * spec_.hidden);
  }
}

Input Model::hidden(int rows) const {
  return {floats(residual_), rows, outside_.vector(Role::final_norm), spec_.norm_epsilon};
}

}  // namespace headgate::engine
