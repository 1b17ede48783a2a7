#include "engines/common/model/model.h"

#include <algorithm>
#include <numeric>

namespace headgate::engine {
namespace {

std::size_t state_bytes(const DeltaNetShape& shape) {
  return sizeof(float) * shape.state_floats();
}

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

// In the order residual, the four projections, mixed, final, logits.
std::array<std::size_t, 8> activation_bytes(const ModelSpec& spec, const Capacity& capacity) {
  const AttentionShape& attention = spec.attention;
  const DeltaNetShape& delta = spec.delta_net;
  const std::size_t column = sizeof(float) * capacity.step_tokens;
  const std::size_t output_column = sizeof(float) * capacity.outputs;
  return {column * spec.hidden,
          column * std::max({attention.query_width(), delta.channels(), spec.experts.count}),
          column * std::max(attention.kv_width(), delta.value_width()),
          column * std::max(attention.kv_width(), delta.value_heads),
          column * std::max(1, delta.value_heads),
          column * std::max({attention.output_width(), delta.value_width(), spec.dense_width}),
          output_column * spec.hidden,
          output_column * spec.vocabulary};
}

}  // namespace

Footprint measure_footprint(const Device& device, const ModelWeights& weights,
                            const Capacity& capacity) {
  const ModelSpec& spec = weights.spec();
  const auto activations = activation_bytes(spec, capacity);
  Footprint footprint{.scratch = std::accumulate(activations.begin(), activations.end(),
                                                 device.scratch_bytes(step_limits(spec, capacity))),
                      .page = spec.count(Mixer::attention) * page_bytes(spec.attention),
                      .state = spec.count(Mixer::delta_net) * state_bytes(spec.delta_net)};
  for (const TensorSpec& tensor : tensors_of(spec)) {
    footprint.weights +=
        tensor.is_matrix() ? tensor.stack * device.matrix_bytes(weights.matrix(tensor, 0)->shape())
                           : sizeof(float) * tensor.rows * tensor.columns;
  }
  return footprint;
}

Model::Model(Device& device, const ModelWeights& weights, const Capacity& capacity)
    : device_(device),
      spec_(weights.spec()),
      layers_(spec_.layers.size()),
      rope_frequencies_(upload(device, spec_.rope_frequencies)) {
  for (const TensorSpec& tensor : tensors_of(spec_)) {
    load(weights, tensor);
  }
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    Layer& layer = layers_[index];
    layer.spec = spec_.layers[index];
    layer.pool = device.allocate(layer.spec.mixer == Mixer::attention
                                     ? capacity.pages * page_bytes(spec_.attention)
                                     : capacity.state_slots * state_bytes(spec_.delta_net));
  }
  const auto bytes = activation_bytes(spec_, capacity);
  for (float** pointer : {&residual_, &projected_[0], &projected_[1], &projected_[2],
                          &projected_[3], &mixed_, &final_, &logits_}) {
    activations_.push_back(device.allocate(bytes[activations_.size()]));
    *pointer = floats(activations_.back());
  }
  device.reserve(step_limits(spec_, capacity));
}

void Model::load(const ModelWeights& weights, const TensorSpec& tensor) {
  Tensors& tensors = tensor.id.layer < 0 ? outside_ : layers_[tensor.id.layer];
  const int role = static_cast<int>(tensor.id.role);
  if (!tensor.is_matrix()) {
    tensors.vectors[role] = upload(device_, weights.vector(tensor));
    return;
  }
  std::vector<std::unique_ptr<WeightSource>> sources(tensor.stack);
  std::vector<const WeightSource*> stack(tensor.stack);
  for (int index = 0; index < tensor.stack; ++index) {
    sources[index] = weights.matrix(tensor, index);
    stack[index] = sources[index].get();
  }
  tensors.matrices[role] = device_.load(stack);
}

float* Model::forward(const Batch& batch) {
  const int rows = static_cast<int>(batch.tokens.size());
  device_.begin_step(batch);
  device_.embed(*outside_.matrix(Role::embedding), residual_);
  for (const Layer& layer : layers_) {
    if (layer.spec.mixer == Mixer::attention) {
      attention(layer, rows);
    } else {
      delta_net(layer, rows);
    }
    feed_forward(layer, rows);
  }
  if (!batch.output_rows.empty()) {
    device_.gather(residual_, spec_.hidden, final_);
    const Input input{final_, static_cast<int>(batch.output_rows.size()),
                      outside_.vector(Role::final_norm), spec_.norm_epsilon};
    const Matrix* output = outside_.matrix(spec_.tied_output ? Role::embedding : Role::output);
    device_.run(Linear{input, std::array{Projection{output, logits_}}});
  }
  return logits_;
}

Input Model::normed(const Layer& layer, Role norm, int rows) const {
  return {residual_, rows, layer.vector(norm), spec_.norm_epsilon};
}

void Model::add_to_residual(const Matrix* weights, const float* bias, int rows) {
  device_.run(Linear{{mixed_, rows}, std::array{Projection{weights, residual_, bias}}, true});
}

void Model::attention(const Layer& layer, int rows) {
  const auto [query, key, value, unused] = projected_;
  const std::array projections = {
      Projection{layer.matrix(Role::query), query, layer.vector(Role::query_bias)},
      Projection{layer.matrix(Role::key), key, layer.vector(Role::key_bias)},
      Projection{layer.matrix(Role::value), value, layer.vector(Role::value_bias)}};
  device_.run(Linear{normed(layer, Role::mixer_norm, rows), projections});
  device_.run(Attention{.shape = spec_.attention,
                        .query = query,
                        .key = key,
                        .value = value,
                        .query_norm = layer.vector(Role::query_norm),
                        .key_norm = layer.vector(Role::key_norm),
                        .epsilon = spec_.norm_epsilon,
                        .rope_frequencies = floats(rope_frequencies_),
                        .rope_scale = spec_.rope_scale,
                        .cache = layer.pool.get(),
                        .output = mixed_});
  add_to_residual(layer.matrix(Role::attention_output), layer.vector(Role::attention_output_bias),
                  rows);
}

void Model::delta_net(const Layer& layer, int rows) {
  const auto [qkv, z, a, b] = projected_;
  const std::array projections = {
      Projection{layer.matrix(Role::delta_qkv), qkv}, Projection{layer.matrix(Role::delta_z), z},
      Projection{layer.matrix(Role::delta_a), a}, Projection{layer.matrix(Role::delta_b), b}};
  device_.run(Linear{normed(layer, Role::mixer_norm, rows), projections});
  device_.run(DeltaNet{.shape = spec_.delta_net,
                       .qkv = qkv,
                       .z = z,
                       .a = a,
                       .b = b,
                       .convolution = layer.vector(Role::delta_convolution),
                       .decay = layer.vector(Role::delta_decay),
                       .time_bias = layer.vector(Role::delta_time_bias),
                       .norm = layer.vector(Role::delta_norm),
                       .epsilon = spec_.norm_epsilon,
                       .states = floats(layer.pool),
                       .output = mixed_});
  add_to_residual(layer.matrix(Role::delta_output), nullptr, rows);
}

// The experts add to the residual, so the shared feed-forward reads it before them and adds after.
void Model::feed_forward(const Layer& layer, int rows) {
  const Input input = normed(layer, Role::feed_forward_norm, rows);
  const bool has_experts = layer.spec.feed_forward != FeedForward::dense;
  const bool has_dense = layer.spec.feed_forward != FeedForward::experts;
  float* router_logits = projected_[0];
  float* shared_gate = has_experts ? projected_[3] : nullptr;
  if (has_experts) {
    const std::array gates = {Projection{layer.matrix(Role::router), router_logits},
                              Projection{layer.matrix(Role::shared_gate), shared_gate}};
    device_.run(Linear{input, std::span(gates).first(has_dense ? 2 : 1)});
  }
  if (has_dense) {
    device_.run(
        SwiGlu{input, layer.matrix(Role::gate), layer.matrix(Role::up), shared_gate, mixed_});
  }
  if (has_experts) {
    device_.run(Experts{.shape = spec_.experts,
                        .input = input,
                        .router_logits = router_logits,
                        .gate = layer.matrix(Role::expert_gate),
                        .up = layer.matrix(Role::expert_up),
                        .down = layer.matrix(Role::expert_down),
                        .output = residual_});
  }
  if (has_dense) {
    add_to_residual(layer.matrix(Role::down), nullptr, rows);
  }
}

void Model::copy_page(int from, int to) {
  copy_in_pools(Mixer::attention, page_bytes(spec_.attention), from, to);
}

void Model::copy_state(int from, int to) {
  copy_in_pools(Mixer::delta_net, state_bytes(spec_.delta_net), from, to);
}

void Model::copy_in_pools(Mixer mixer, std::size_t bytes, int from, int to) {
  for (const Layer& layer : layers_) {
    if (layer.spec.mixer == mixer) {
      device_.copy(layer.pool.get() + to * bytes, layer.pool.get() + from * bytes, bytes);
    }
  }
}

}  // namespace headgate::engine
