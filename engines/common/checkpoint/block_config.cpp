#include "engines/common/checkpoint/block_config.h"

#include <fmt/core.h>

#include <algorithm>

#include "engines/protocol/messages.h"

namespace headgate::engine {
namespace {

using Key = Settings::Key;

constexpr int max_block = 1024;
constexpr int max_rank = 4096;

// The makers take each of their settings from dflash_config, or else from beside it.
class BlockSettings {
 public:
  explicit BlockSettings(const Settings& whole)
      : whole_(whole), own_(whole.child("dflash_config")) {}

  const Settings& holder(Key key) const {
    return own_.has(key) || !whole_.has(key) ? own_ : whole_;
  }

  bool has(Key key) const { return holder(key).has(key); }
  int integer(Key key, int least, int most, std::optional<std::int64_t> fallback = {}) const {
    return static_cast<int>(holder(key).integer(key, least, most, fallback));
  }
  bool flag(Key key, bool fallback) const { return holder(key).flag(key, fallback); }

 private:
  Settings whole_;
  Settings own_;
};

// Returns whether it is DFlash2.
bool read_kind(const Settings& whole) {
  const std::vector<std::string_view> kinds = whole.texts("architectures");
  if (kinds.size() != 1 || (kinds[0] != "DFlashDraftModel" && kinds[0] != "DFlash2DraftModel")) {
    whole.reject("architectures", "a block drafter is a DFlashDraftModel or a DFlash2DraftModel");
  }
  if (whole.text("model_type") != "qwen3") {
    whole.reject("model_type", "only a block drafter with the layers of qwen3 is supported");
  }
  return kinds[0] == "DFlash2DraftModel";
}

// Unless the settings say otherwise, a layer with a window is causal and one without is not.
std::vector<LayerSpec> read_layers(const Settings& whole, const BlockSettings& block) {
  const int count = static_cast<int>(whole.integer("num_hidden_layers", 1, max_layers));
  const std::vector<bool> sliding = read_layer_types(whole, count, "sliding_attention");
  const bool all_slide = block.flag("use_swa", false) && std::ranges::count(sliding, true) == 0;
  const Key window = block.has("swa_window_size") ? "swa_window_size" : "sliding_window";
  std::vector<LayerSpec> layers(count);
  for (int layer = 0; layer < count; ++layer) {
    const bool slides = !sliding.empty() && sliding[layer];
    layers[layer].causal = whole.flag("is_causal", block.flag("causal", slides));
    layers[layer].window = slides || all_slide ? block.integer(window, 1, max_context) : 0;
  }
  return layers;
}

void require_targets(const Settings& holder, Key key, int value) {
  if (holder.integer(key, 0, max_vocabulary, value) != value) {
    holder.reject(key,
                  fmt::format("that of the model is {}: the drafter was made for another", value));
  }
}

void require_fit(const Settings& whole, const BlockSettings& block, const ModelSpec& target) {
  require_targets(whole, "hidden_size", target.hidden);
  require_targets(whole, "vocab_size", target.vocabulary);
  require_targets(block.holder("target_hidden_size"), "target_hidden_size", target.hidden);
  require_targets(block.holder("num_target_layers"), "num_target_layers",
                  static_cast<int>(target.layers.size()));
}

void refuse_other_arithmetic(const BlockSettings& block, const ModelSpec& target) {
  const auto allow_only = [&](Key key, std::initializer_list<std::string_view> values) {
    block.holder(key).allow_only(key, values);
  };
  for (const Key key :
       {"input_embedding_scale", "output_multiplier", "logit_scale", "attention_value_scale"}) {
    allow_only(key, {"1"});
  }
  for (const Key key :
       {"attention_sink_bias", "add_swa_attention_sink_bias", "sample_from_anchor"}) {
    allow_only(key, {"false"});
  }
  allow_only("final_logit_softcapping", {"0"});
  allow_only("is_neox_style", {"true"});
  allow_only("use_aux_hidden_state", {"true"});
  allow_only("draft_vocab_size", {std::to_string(target.vocabulary)});
}

BlockShape read_shape(const BlockSettings& block, const ModelSpec& target) {
  constexpr Key watched = "target_layer_ids";
  BlockShape shape{.size = block.integer("block_size", 2, max_block, 16),
                   .mask = block.integer("mask_token_id", 0, target.vocabulary - 1)};
  const Settings& holder = block.holder(watched);
  for (const std::int64_t layer : holder.integers(watched, 0, std::ssize(target.layers) - 1)) {
    shape.watched_layers.push_back(static_cast<int>(layer));
  }
  if (shape.watched_layers.empty() || shape.watched_layers.size() > target.layers.size()) {
    holder.reject(watched, "it must list the layers of the model that the drafter reads");
  }
  return shape;
}

void add_dflash2(const BlockSettings& block, const ModelSpec& target, BlockShape& shape) {
  constexpr Key group = "conv_group_size";
  shape.taps = block.integer("conv_kernel_size", 1, max_block_taps);
  shape.group = block.integer(group, 1, target.hidden);
  if (target.hidden % shape.group != 0) {
    block.holder(group).reject(group, fmt::format("it must divide hidden_size, {}", target.hidden));
  }
  shape.codebook_rows = target.vocabulary;
  shape.rank = block.integer("selector_rank", 1, max_rank);
  shape.candidates = block.integer("selector_top_k", 1, protocol::max_top_logprobs);
}

}  // namespace

Config read_block_config(const Settings& settings, const ModelSpec& target) {
  const bool dflash2 = read_kind(settings);
  const BlockSettings block(settings);
  require_fit(settings, block, target);
  refuse_other_arithmetic(block, target);
  Config config{find_architecture(settings, "model_type", &Architecture::name)};
  ModelSpec& spec = config.spec;
  spec.layers = read_layers(settings, block);
  read_layer_settings(settings, config);
  spec.purpose = Purpose::block_drafter;
  spec.tied_output = true;
  spec.block = read_shape(block, target);
  if (dflash2) {
    add_dflash2(block, target, spec.block);
  }
  return config;
}

}  // namespace headgate::engine
