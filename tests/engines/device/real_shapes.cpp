#include "tests/engines/device/real_shapes.h"

namespace headgate::engine {
namespace {

ModelSpec spec_of(int layers, ModelSpec spec) {
  spec.context = 1 << 18;
  spec.norm_epsilon = 1e-6F;
  spec.head_norms = true;
  spec.rope_frequencies = rope_frequencies(spec.attention.rotary_size, 1e7);
  for (int layer = 0; layer < layers; ++layer) {
    const bool linear = spec.delta_net.value_heads > 0 && layer % 4 != 3;
    spec.layers.push_back(
        {linear ? Mixer::delta_net : Mixer::attention,
         spec.experts.count > 0 ? FeedForward::experts_and_shared : FeedForward::dense});
  }
  return spec;
}

}  // namespace

std::map<std::string, ModelSpec> real_shapes() {
  return {{"qwen3-0.6b", spec_of(28, {.vocabulary = 151936,
                                      .hidden = 1024,
                                      .dense_width = 3072,
                                      .tied_output = true,
                                      .attention = {16, 8, 128, 128}})},
          {"qwen3.5-0.8b", spec_of(24, {.vocabulary = 248320,
                                        .hidden = 1024,
                                        .dense_width = 3584,
                                        .tied_output = true,
                                        .attention = {8, 2, 256, 64, true},
                                        .delta_net = {16, 16, 128, 128, 4}})},
          {"qwen3.8-27b", spec_of(64, {.vocabulary = 248320,
                                       .hidden = 5120,
                                       .dense_width = 17408,
                                       .attention = {24, 4, 256, 64, true},
                                       .delta_net = {16, 48, 128, 128, 4}})},
          {"qwen3.5-35b-a3b", spec_of(40, {.vocabulary = 248320,
                                           .hidden = 2048,
                                           .dense_width = 512,
                                           .attention = {16, 2, 256, 64, true},
                                           .delta_net = {16, 32, 128, 128, 4},
                                           .experts = {256, 8, 512, true}})}};
}

}  // namespace headgate::engine
