#include "engines/common/device/self_test.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "engines/common/device/block_checks.h"
#include "engines/common/device/checks.h"

namespace headgate::engine {
namespace {

// A device's kernels change at 4, 8, 16, 32 or 64 tokens, and again for a long prompt.
constexpr std::array token_counts = {1, 3, 7, 12, 27, 70};
constexpr int long_prompt = 1030;

// Enough rows, columns, heads and experts to cross every tile's edge, and few enough that the
// reference is quick.
constexpr int most_rows = 136;
constexpr int most_tall_rows = 48000;  // several turns for each multiprocessor of a large card
constexpr int most_columns = 2304;
constexpr int most_expert_columns = 512;
constexpr int most_key_heads = 2;
constexpr int most_experts = 8;
constexpr int most_window = 500;
constexpr int most_tokens = 5000;

// Rounding to bytes reaches nine tenths of a tolerance in the worst of many results, and a false
// alarm stops an engine. A faulty kernel is wrong by far more.
constexpr float margin = 2;

// The layout of the matrix whose products a gate's are multiplied by.
Layout up_layout(const ModelWeights& weights, TensorSpec gate) {
  gate.id.role = gate.id.role == Role::gate ? Role::up : Role::expert_up;
  return weights.matrix(gate, 0)->shape().layout;
}

void add_products(const ModelWeights& weights, const TensorSpec& tensor,
                  std::vector<Check>& checks) {
  const auto source = weights.matrix(tensor, 0);
  const Layout& layout = source->shape().layout;
  const bool reordered = !source->input_order().empty();
  const MatrixShape shape{most_rows, std::min(weights.spec().hidden, most_columns), layout};
  const Role role = tensor.id.role;
  const bool is_gate = role == Role::gate || role == Role::expert_gate;
  const bool is_expert =
      role == Role::expert_gate || role == Role::expert_up || role == Role::expert_down;
  if (role == Role::embedding) {
    checks.push_back(embed_check(shape));
    checks.push_back(linear_check(
        {{std::min(weights.spec().vocabulary, most_tall_rows), 32, layout}, 2}, layout));
  }
  const Layout up = is_gate ? up_layout(weights, tensor) : layout;
  for (const int tokens : token_counts) {
    if (is_gate) {
      checks.push_back(swiglu_check({shape, tokens, reordered}, up));
      checks.back().name += " and " + describe(up);
    }
    if (is_expert) {
      const ExpertsShape experts{most_experts, most_experts / 2, 64,
                                 weights.spec().experts.normalize};
      const MatrixShape gate{experts.width, std::min(shape.columns, most_expert_columns), layout};
      checks.push_back(experts_check({gate, tokens, reordered}, experts));
    } else {
      checks.push_back(linear_check({shape, tokens, reordered}, layout));
    }
  }
  if (!is_expert) {
    checks.push_back(
        linear_check({{16, std::min(shape.columns, 288), layout}, long_prompt}, layout));
  }
}

void add_mixers(const ModelSpec& spec, std::vector<Check>& checks) {
  if (spec.count(Mixer::attention) > 0 && spec.attention.heads > 0) {
    AttentionShape shape = spec.attention;
    shape.kv_heads = std::min(shape.kv_heads, most_key_heads);
    shape.heads = shape.heads / spec.attention.kv_heads * shape.kv_heads;
    const Steps steps = {{70, 3}, {1, 1}, {-4, 1}, {-32, 1}};
    for (const LayerSpec& layer : spec.layers) {
      const Sight sight{layer.causal, std::min(layer.window, most_window)};
      checks.push_back(attention_check(shape, spec.head_norms, steps, 1100, sight));
    }
  }
  if (spec.count(Mixer::delta_net) > 0 && spec.delta_net.value_heads > 0) {
    DeltaNetShape shape = spec.delta_net;
    shape.key_heads = std::min(shape.key_heads, most_key_heads);
    shape.value_heads = shape.value_heads / spec.delta_net.key_heads * shape.key_heads;
    checks.push_back(delta_net_check(shape, {{70, 3}, {1, 1}, {-4, 1}, {1, 1}}));
    checks.push_back(saved_states_check(shape, 36, {33}));
  }
}

}  // namespace

void self_test(Device& device, const ModelWeights& weights) {
  const int vocabulary = std::min(weights.spec().vocabulary, most_tokens);
  std::vector<Check> checks = {sample_check(vocabulary, 1), sample_check(vocabulary, 1, true),
                               accept_check(), steps_check(),
                               normalize_check(3, weights.spec().hidden)};
  add_mixers(weights.spec(), checks);
  if (const BlockShape& block = weights.spec().block; block.taps > 0) {
    checks.push_back(convolution_check(block, weights.spec().hidden));
    checks.push_back(selection_check(block));
  }
  for (const TensorSpec& tensor : tensors_of(weights.spec())) {
    if (tensor.is_matrix()) {
      add_products(weights, tensor, checks);
    }
  }
  std::ranges::sort(checks, {}, &Check::name);
  const auto repeats = std::ranges::unique(checks, {}, &Check::name);
  checks.erase(repeats.begin(), repeats.end());

  for (const Check& check : checks) {
    const float error = measure_error(check, device);
    if (error > margin * check.tolerance) {
      throw std::runtime_error(fmt::format(
          "self-test failed on {}: {} differs from the reference by {:.3g}, where {:.3g} is "
          "allowed. This device would give wrong text. Check it for faults and overclocking; if "
          "it is sound, please report this message",
          device.description(), check.name, error, margin * check.tolerance));
    }
  }
}

}  // namespace headgate::engine
