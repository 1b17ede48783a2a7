// Gated DeltaNet: a fused step for one token, and a chunked form for many.
//
// A sequence's state is each value head's matrix as panels, [value_size / 32][key_size][32], and
// then the convolution's past inputs, [taps − 1][channels], oldest first.
#pragma once

#include "engines/common/cpu/kernels/math.h"
#include "engines/common/cpu/kernels/tile.h"

namespace headgate::engine::cpu::HEADGATE_ISA {

inline constexpr int most_taps = 8;
inline constexpr int chunk_tokens = panel_rows;

inline void convolve_channels(const DeltaNet& op, const DeltaTask& task, int channel) {
  const int taps = op.shape.taps;
  const int channels = op.shape.channels();
  float* past = task.state + op.shape.value_width() * op.shape.key_size + channel;
  Floats weights[most_taps];
  Floats window[most_taps];
  for (int tap = 0; tap < taps; ++tap) {
    for (int lane = 0; lane < lanes; ++lane) {
      weights[tap][lane] = op.convolution[(channel + lane) * taps + tap];
    }
    window[tap] = task.fresh || tap == 0 ? Floats{} : load(past + (tap - 1) * channels);
  }
  for (std::ptrdiff_t row = task.batch_row; row < task.batch_row + task.count; ++row) {
    Floats sum{};
    for (int tap = 0; tap < taps; ++tap) {
      window[tap] = tap + 1 < taps ? window[tap + 1] : load(op.qkv + row * channels + channel);
      sum += window[tap] * weights[tap];
    }
    store(task.mixed + row * channels + channel, silu(sum));
  }
  for (int tap = 1; tap < taps; ++tap) {
    store(past + (tap - 1) * channels, window[tap]);
  }
}

[[gnu::flatten]] inline void convolve(const DeltaNet& op, const DeltaTask& task) {
  const DeltaNetShape& shape = op.shape;
  const int value_head = task.head - 2 * shape.key_heads;
  const int size = value_head < 0 ? shape.key_size : shape.value_size;
  const int first = value_head < 0 ? task.head * size : 2 * shape.key_width() + value_head * size;
  for (int channel = first; channel < first + size; channel += lanes) {
    convolve_channels(op, task, channel);
  }
  const float length = task.head < shape.key_heads ? 1 / __builtin_sqrtf(size) : 1;
  for (int token = 0; value_head < 0 && token < task.count; ++token) {
    float* head = task.mixed + (task.batch_row + token) * shape.channels() + first;
    const float scale = length / __builtin_sqrtf(dot_floats(head, head, size) + 1e-6F);
    for (int i = 0; i < size; i += lanes) {
      store(head + i, load(head + i) * scale);
    }
  }
}

// One head's view of some consecutive tokens.
struct HeadTokens {
  FloatRows queries;
  FloatRows keys;
  const float* values;  // with the keys' stride
  float* output;
  std::ptrdiff_t output_stride;
  float keep[chunk_tokens];      // the decay of the state at each token
  float strength[chunk_tokens];  // of each token's correction
};

inline HeadTokens head_tokens(const DeltaNet& op, const DeltaTask& task, std::ptrdiff_t row,
                              int count) {
  const DeltaNetShape& shape = op.shape;
  const int key_head = shape.interleaved ? task.head % shape.key_heads
                                         : task.head / (shape.value_heads / shape.key_heads);
  const float* mixed = task.mixed + row * shape.channels();
  HeadTokens tokens{
      .queries = {mixed + key_head * shape.key_size, shape.channels(), count},
      .keys = {mixed + shape.key_width() + key_head * shape.key_size, shape.channels(), count},
      .values = mixed + 2 * shape.key_width() + task.head * shape.value_size,
      .output = op.output + row * shape.value_width() + task.head * shape.value_size,
      .output_stride = shape.value_width()};
  for (int token = 0; token < count; ++token) {
    const std::ptrdiff_t index = (row + token) * shape.value_heads + task.head;
    const float x = op.a[index] + op.time_bias[task.head];
    const float time = x > 20 ? x : __builtin_log1pf(__builtin_expf(x));
    tokens.keep[token] = exp2(splat(op.decay[task.head] * time * log2_e))[0];
    tokens.strength[token] = sigmoid(op.b[index]);
  }
  return tokens;
}

// One pass reads the state with both key and query; a second, from the cache, corrects it.
inline void delta_step(const DeltaNetShape& shape, const HeadTokens& token, float* state) {
  const float* key = token.keys.values;
  const float overlap = dot_floats(token.queries.values, key, shape.key_size);
  const FloatRows query_and_key{token.queries.values, key - token.queries.values, 2};
  for (int first = 0; first < shape.value_size; first += panel_rows) {
    float* panel = state + first * shape.key_size;
    alignas(64) float read[2][panel_rows];
    multiply_floats<Codes::f32, 2>(contiguous(panel, shape.key_size), query_and_key,
                                   Overwrite{read[0]});
    for (int i = 0; i < panel_rows; i += lanes) {
      const Floats change =
          token.strength[0] * (load(token.values + first + i) - token.keep[0] * load(read[1] + i));
      store(token.output + first + i, token.keep[0] * load(read[0] + i) + overlap * change);
      const Update update{panel, panel_rows, token.keep[0]};
      for (int j = 0; j < shape.key_size; ++j) {
        update(j, i, change * key[j]);
      }
    }
  }
}

// What a chunk's tokens owe to each other. With D[t][s] the decay from after token s to after token
// t, and zero for s > t; it is built by products alone, since a decay may be zero.
struct alignas(64) ChunkTerms {
  float key_overlap[chunk_tokens][chunk_tokens];    // D[t][s] × k[t] · k[s]
  float query_overlap[chunk_tokens][chunk_tokens];  // D[t][s] × q[t] · k[s]
  float keys[largest_head][chunk_tokens];           // D[last][s] × k[s], transposed
  float carried[chunk_tokens];                      // the decay of the chunk's first state
};

template <class Finish>
[[gnu::flatten, gnu::noinline]] void multiply_f32(void* panel, int columns, const FloatRows& input,
                                                  const Finish& finish) {
  multiply_floats<Codes::f32>(contiguous(panel, columns), input, finish);
}

inline void relate_tokens(int key_size, const HeadTokens& tokens, ChunkTerms& terms) {
  const int count = tokens.keys.count;
  for (int token = 0; token < chunk_tokens; ++token) {
    for (int j = 0; j < key_size; ++j) {
      terms.keys[j][token] = token < count ? tokens.keys.values[token * tokens.keys.stride + j] : 0;
    }
  }
  multiply_f32(terms.keys, key_size, tokens.keys, Overwrite{terms.key_overlap[0]});
  multiply_f32(terms.keys, key_size, tokens.queries, Overwrite{terms.query_overlap[0]});
  const auto decayed = [](float value, float keep) { return value > 1e-15F ? value * keep : 0; };
  alignas(64) float decay[chunk_tokens] = {};
  for (int token = 0; token < count; ++token) {
    terms.carried[token] = decayed(token > 0 ? terms.carried[token - 1] : 1, tokens.keep[token]);
    for (int past = 0; past < chunk_tokens; ++past) {
      decay[past] = past == token ? 1 : decayed(decay[past], tokens.keep[token]);
      terms.key_overlap[token][past] *= decay[past];
      terms.query_overlap[token][past] *= decay[past];
    }
  }
  for (int j = 0; j < key_size; ++j) {
    for (int token = 0; token < chunk_tokens; ++token) {
      terms.keys[j][token] *= decay[token];
    }
  }
}

// The state is read twice and written once for the whole chunk. Only the tokens' corrections, each
// of which depends on those before it, are found one by one.
inline void delta_chunk(const DeltaNetShape& shape, const HeadTokens& tokens, float* state) {
  const int count = tokens.keys.count;
  ChunkTerms terms;
  relate_tokens(shape.key_size, tokens, terms);
  for (int first = 0; first < shape.value_size; first += panel_rows) {
    float* panel = state + first * shape.key_size;
    alignas(64) float changes[chunk_tokens][panel_rows];
    alignas(64) float read[chunk_tokens][panel_rows];
    multiply_f32(panel, shape.key_size, tokens.keys, Overwrite{changes[0]});
    multiply_f32(panel, shape.key_size, tokens.queries, Overwrite{read[0]});
    for (int token = 0; token < count; ++token) {
      const float* value = tokens.values + token * tokens.keys.stride + first;
      const auto correct = [&](int /*row*/, int i, Floats earlier) {
        const Floats recalled = terms.carried[token] * load(changes[token] + i) + earlier;
        store(changes[token] + i, tokens.strength[token] * (load(value + i) - recalled));
        store(tokens.output + token * tokens.output_stride + first + i,
              terms.carried[token] * load(read[token] + i));
      };
      multiply_floats<Codes::f32, 1>(contiguous(changes, token), {terms.key_overlap[token], 0, 1},
                                     correct);
    }
    multiply_f32(changes, count, {terms.query_overlap[0], chunk_tokens, count},
                 Update{tokens.output + first, tokens.output_stride});
    multiply_f32(changes, count, {terms.keys[0], chunk_tokens, shape.key_size},
                 Update{panel, panel_rows, terms.carried[count - 1]});
  }
}

[[gnu::flatten]] inline void delta_rule(const DeltaNet& op, const DeltaTask& task) {
  const int size = op.shape.value_size;
  float* state = task.state + task.head * op.shape.key_size * size;
  if (task.fresh) {
    std::memset(state, 0, sizeof(float) * op.shape.key_size * size);
  }
  for (int first = 0; first < task.count; first += chunk_tokens) {
    const int count = min(chunk_tokens, task.count - first);
    const HeadTokens tokens = head_tokens(op, task, task.batch_row + first, count);
    if (count == 1) {
      delta_step(op.shape, tokens, state);
    } else {
      delta_chunk(op.shape, tokens, state);
    }
    for (int token = 0; token < count; ++token) {
      float* output = tokens.output + token * tokens.output_stride;
      const float* z = op.z + (output - op.output);
      const float scale = inverse_rms(output, size, op.epsilon);
      for (int i = 0; i < size; i += lanes) {
        store(output + i, load(output + i) * scale * load(op.norm + i) * silu(load(z + i)));
      }
    }
  }
}

}  // namespace headgate::engine::cpu::HEADGATE_ISA
