#include "engines/common/checkpoint/config.h"

#include <fmt/core.h>

#include <algorithm>

#include "engines/common/checkpoint/file.h"
#include "engines/common/checkpoint/rope.h"
#include "engines/common/checkpoint/sizes.h"

namespace headgate::engine {
namespace {

using Key = Settings::Key;

constexpr SizeKeys transformers_keys = {
    .hidden = "hidden_size",
    .context = "max_position_embeddings",
    .epsilon = "rms_norm_eps",
    .heads = "num_attention_heads",
    .kv_heads = "num_key_value_heads",
    .head_size = "head_dim",
    .dense_width = "intermediate_size",
    .key_heads = "linear_num_key_heads",
    .value_heads = "linear_num_value_heads",
    .key_size = "linear_key_head_dim",
    .taps = "linear_conv_kernel_dim",
    .experts = "num_experts",
    .active_experts = "num_experts_per_tok",
    .expert_width = "moe_intermediate_size",
    .shared_width = "shared_expert_intermediate_size",
};

std::vector<LayerSpec> read_layers(const Settings& text, const Architecture& architecture) {
  const int count = read_size(text, "num_hidden_layers", max_layers);
  std::vector<LayerSpec> layers = usual_layers(text, architecture, count);
  const std::vector<bool> linear = read_layer_types(
      text, count,
      architecture.hybrid ? std::optional<std::string_view>("linear_attention") : std::nullopt);
  for (std::size_t layer = 0; layer < linear.size(); ++layer) {
    layers[layer].mixer = linear[layer] ? Mixer::delta_net : Mixer::attention;
  }
  if (architecture.feed_forward == FeedForward::experts) {
    const int step = read_size(text, "decoder_sparse_step", max_layers, 1);
    const auto dense = text.integers("mlp_only_layers", 0, max_layers);
    for (int layer = 0; layer < count; ++layer) {
      if ((layer + 1) % step != 0 || std::ranges::count(dense, layer) > 0) {
        layers[layer].feed_forward = FeedForward::dense;
      }
    }
  } else {
    text.allow_only("mlp_only_layers", {});
  }
  return layers;
}

void read_yarn(const Settings& parameters, int context, Rope& rope) {
  const auto unless_zero = [&](Key key, double fallback) {
    return parameters.number(key, 0, 1e12, 0) == 0 ? fallback : positive(parameters, key);
  };
  rope.scaling = Rope::Scaling::yarn;
  rope.factor = positive(parameters, "factor", context / rope.original_context);
  rope.fast_turns = unless_zero("beta_fast", rope.fast_turns);
  rope.slow_turns = unless_zero("beta_slow", rope.slow_turns);
  rope.truncate = parameters.flag("truncate", true);
  const double above = unless_zero("mscale", 0);
  const double below = unless_zero("mscale_all_dim", 0);
  if (parameters.has("attention_factor")) {
    rope.attention_factor = positive(parameters, "attention_factor");
  } else if (above != 0 && below != 0) {
    rope.attention_factor = yarn_scale(rope.factor, above) / yarn_scale(rope.factor, below);
  }
  parameters.allow_only("attn_factor", {"1"});
  parameters.allow_only("extrapolation_factor", {"1"});
}

void read_rope(const Settings& text, Config& config) {
  const Settings old_form = text.child("rope_scaling");
  const Settings new_form = text.child("rope_parameters");
  const Settings& parameters = old_form.keys().empty() ? new_form : old_form;
  // A user who adds rope_scaling to a newer file means to keep the theta that is there.
  const auto holder = [&](Key key) -> const Settings& {
    const Settings& other = new_form.has(key) ? new_form : text;
    return parameters.has(key) ? parameters : other;
  };
  for (const Key layer_type : {"full_attention", "linear_attention", "sliding_attention"}) {
    parameters.allow_only(layer_type, {});
  }
  constexpr Key partial = "partial_rotary_factor";
  const double share = holder(partial).number(partial, 0, 1, config.architecture.hybrid ? 0.25 : 1);
  set_rotary_size(holder(partial), partial,
                  static_cast<int>(config.spec.attention.head_size * share), config);

  constexpr Key original = "original_max_position_embeddings";
  Rope rope{.theta = rope_theta(holder("rope_theta"), "rope_theta", 10000)};
  rope.original_context =
      read_size(text.has(original) ? text : parameters, original, max_context, config.spec.context);
  const Key type_key = parameters.either({"rope_type", "type"});
  const std::string_view type = parameters.text(type_key, "default");
  if (type == "linear") {
    rope.scaling = Rope::Scaling::linear;
    rope.factor = positive(parameters, "factor");
  } else if (type == "llama3") {
    rope.scaling = Rope::Scaling::llama3;
    rope.factor = positive(parameters, "factor");
    rope.slow_turns = positive(parameters, "low_freq_factor");
    rope.fast_turns = parameters.number("high_freq_factor", rope.slow_turns, 1e12);
  } else if (type == "yarn") {
    read_yarn(parameters, config.spec.context, rope);
  } else if (type != "default") {
    parameters.reject(type_key, "the supported RoPE types are default, linear, llama3 and yarn");
  }
  apply_rope(rope, config.spec);
}

void refuse_other_arithmetic(const Settings& text, const Config& config) {
  text.allow_only("hidden_act", {R"("silu")", R"("swish")"});
  text.allow_only("output_gate_type", {R"("silu")", R"("swish")"});
  text.allow_only("attn_output_gate", {config.architecture.hybrid ? "true" : "false"});
  text.allow_only("mlp_bias", {"false"});
  text.allow_only("rope_interleaved", {"false"});
  for (const Key key : {"dual_chunk_attention_config", "attention_chunk_size", "per_layer_config",
                        "attn_logit_softcapping", "final_logit_softcapping", "clip_qkv"}) {
    text.allow_only(key, {});
  }
}

}  // namespace

Config mtp_config(const Config& target) {
  if (!target.architecture.mtp) {
    refuse("the MTP head of a {} model is not supported", target.architecture.name);
  }
  return {target.architecture, mtp_spec(target.spec)};
}

Settings text_config(const Settings& config) {
  return config.has("text_config") ? config.child("text_config") : config;
}

std::vector<bool> read_layer_types(const Settings& text, int count,
                                   std::optional<std::string_view> special) {
  constexpr Key key = "layer_types";
  const std::vector<std::string_view> types = text.texts(key);
  if (!types.empty() && std::ssize(types) != count) {
    text.reject(key, fmt::format("num_hidden_layers is {}", count));
  }
  std::vector<bool> are_special;
  for (const std::string_view type : types) {
    if (type != special && type != "full_attention") {
      text.reject(key, fmt::format("{} layers are not supported here", type));
    }
    are_special.push_back(type == special);
  }
  return are_special;
}

void read_layer_settings(const Settings& text, Config& config) {
  ModelSpec& spec = config.spec;
  SizeKeys keys = transformers_keys;
  keys.experts = text.either({keys.experts, "num_local_experts"});
  read_sizes(text, keys, config);
  spec.vocabulary = read_size(text, "vocab_size", max_vocabulary);
  spec.attention_output_bias = !config.architecture.qkv_bias && text.flag("attention_bias", false);
  spec.qkv_bias = config.architecture.qkv_bias || spec.attention_output_bias;
  if (spec.count(Mixer::delta_net) > 0) {
    constexpr Key key = "linear_value_head_dim";
    spec.delta_net.value_size = checked_head_size(text, key, read_size(text, key, max_width));
  }
  if (config.architecture.feed_forward == FeedForward::experts_and_shared) {
    text.allow_only("norm_topk_prob", {"true"});
    spec.experts.normalize = true;
  } else if (spec.experts.count > 0) {
    spec.experts.normalize = text.flag("norm_topk_prob", false);
  }
  read_rope(text, config);
  refuse_other_arithmetic(text, config);
}

Config read_config(const Settings& whole) {
  Config config{find_architecture(whole, "model_type", &Architecture::name)};
  ModelSpec& spec = config.spec;
  const Settings text = text_config(whole);
  spec.layers = read_layers(text, config.architecture);
  read_layer_settings(text, config);
  spec.tied_output = whole.flag("tie_word_embeddings", text.flag("tie_word_embeddings", false));
  text.allow_only("is_causal", {"true"});
  if (text.flag("use_sliding_window", true)) {
    refuse_sliding_window(text, "sliding_window", spec.context);
  }
  return config;
}

}  // namespace headgate::engine
