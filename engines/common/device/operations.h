// The operations that a forward pass is made of. Each is as wide as it can be, so that a device can
// fuse its parts; device/reference.cpp is the slow definition of each.
//
// Activations are dense row-major floats, a row for each token. Every pointer is to device memory
// unless it is in a std::span. An operation's output never overlaps its input, unless it says so.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engines/common/model/spec.h"
#include "engines/common/weights/source.h"
#include "engines/protocol/messages.h"

namespace headgate::engine {

// Tokens in one page of the key and value cache.
inline constexpr int page_tokens = 32;

constexpr int pages_for(int tokens) {
  return (tokens + page_tokens - 1) / page_tokens;
}

// Bytes of one page in one layer. How they are arranged is the device's own affair.
constexpr std::size_t page_bytes(const AttentionShape& shape) {
  const std::size_t element = shape.cache == CacheType::f16 ? 2 : 4;
  return 2 * element * page_tokens * shape.kv_heads * shape.head_size;
}

// One matrix, or a stack of experts' matrices, packed for the device that loaded it.
class Matrix {
 public:
  explicit Matrix(const MatrixShape& shape) : shape_(shape) {}
  virtual ~Matrix() = default;
  const MatrixShape& shape() const { return shape_; }

 private:
  MatrixShape shape_;
};

// One sequence's part of a step. Prefill, a chunk and decode differ only in `count`.
struct SequenceStep {
  int count = 0;     // new tokens, which follow those of the sequence before in the batch
  int position = 0;  // of the first new token: how many are cached already
  std::span<const std::int32_t> pages;  // covers position + count tokens
  int state_slot = 0;                   // ignored by models without recurrent state
};

struct Batch {
  std::span<const Token> tokens;
  std::span<const SequenceStep> sequences;
  std::span<const std::int32_t> output_rows;  // the rows of `tokens` that need logits, ascending
};

// The input of a matrix product: x, or x / rms(x) × norm.
struct Input {
  const float* values = nullptr;  // [rows][the matrix's columns]
  int rows = 0;
  const float* norm = nullptr;  // [columns]
  float epsilon = 0;
};

struct Projection {
  const Matrix* weights = nullptr;
  float* output = nullptr;      // [input rows][the matrix's rows]
  const float* bias = nullptr;  // [the matrix's rows]
};

// output = input × weightsᵀ + bias, for up to four matrices, whose layouts may differ.
struct Linear {
  Input input;
  std::span<const Projection> projections;
  bool accumulate = false;  // add to the output: a residual connection
};

// output = silu(input × gateᵀ) ⊙ (input × upᵀ) × sigmoid(row_gate)
struct SwiGlu {
  Input input;
  const Matrix* gate = nullptr;
  const Matrix* up = nullptr;       // its layout may differ from the gate's
  const float* row_gate = nullptr;  // [rows], optional
  float* output = nullptr;
};

// Norms and rotates the batch's queries and keys, caches its keys and values, and attends causally
// with scores scaled by 1/√head_size. It may overwrite `query`, `key` and `value`. Cache positions
// past a sequence's end hold arbitrary finite numbers.
struct Attention {
  AttentionShape shape;
  float* query = nullptr;             // [tokens][query_width]
  float* key = nullptr;               // [tokens][kv_width]
  float* value = nullptr;             // [tokens][kv_width]
  const float* query_norm = nullptr;  // [head_size], optional
  const float* key_norm = nullptr;    // [head_size], optional
  float epsilon = 0;
  // [rotary_size / 2]. An angle is the float product of position and frequency.
  const float* rope_frequencies = nullptr;
  float rope_scale = 1;
  std::byte* cache = nullptr;  // this layer's pages, page_bytes each
  float* output = nullptr;     // [tokens][output_width]
};

// Gated DeltaNet over the batch. Each channel of `qkv` passes through the causal convolution and
// SiLU. Then for each token and value head, with the state S [key_size][value_size]:
//   k ← k / √(Σk² + 1e-6)      q ← q / √(Σq² + 1e-6) / √key_size
//   S ← S × exp(decay × softplus(a + time_bias))
//   S ← S + sigmoid(b) × k (v − Sᵀk)ᵀ
//   output = Sᵀq / rms(Sᵀq) ⊙ norm ⊙ silu(z)
// A sequence at position 0 starts from a zero state, whatever its slot holds.
struct DeltaNet {
  DeltaNetShape shape;
  const float* qkv = nullptr;          // [tokens][channels]: all queries, all keys, all values
  const float* z = nullptr;            // [tokens][value_width]
  const float* a = nullptr;            // [tokens][value_heads]
  const float* b = nullptr;            // [tokens][value_heads]
  const float* convolution = nullptr;  // [channels][taps]
  const float* decay = nullptr;        // [value_heads]
  const float* time_bias = nullptr;    // [value_heads]
  const float* norm = nullptr;         // [value_size]
  float epsilon = 0;
  float* states = nullptr;  // this layer's slots, state_floats each, arranged as the device likes
  float* output = nullptr;  // [tokens][value_width]
};

// output += Σ p × down(silu(gate(input)) ⊙ up(input)) over each row's `active` likeliest experts,
// with p from the softmax of `router_logits`. Among equals the lower index wins. The output may be
// the input's values.
struct Experts {
  ExpertsShape shape;
  Input input;
  const float* router_logits = nullptr;  // [rows][count]
  const Matrix* gate = nullptr;
  const Matrix* up = nullptr;
  const Matrix* down = nullptr;
  float* output = nullptr;
};

// logit ← (logit > 0 ? logit / penalty : logit × penalty) + bias
struct Adjustment {
  Token token = 0;
  float penalty = 1;
  float bias = 0;
};

// How to choose a token from one row of logits. After the adjustments, temperature 0 takes the
// largest logit (the lowest token among equals). Otherwise, with p = softmax(logit / temperature):
//   top_k keeps a token if fewer than k are strictly likelier;
//   top_p keeps it if the strictly likelier ones hold less than top_p of what top_k kept;
//   min_p keeps it if p ≥ min_p × the largest p;
// and the choice is the kept token with the largest log p + Gumbel noise (sampling/noise.h).
struct Draw {
  float temperature = 0;
  int top_k = 0;    // 0 keeps all
  float top_p = 1;  // above 0
  float min_p = 0;
  std::uint64_t seed = 0;
  int position = 0;
  int top_logprobs = -1;                    // -1: no log-probabilities at all
  std::span<const Adjustment> adjustments;  // each token at most once
};

// Log-probabilities are those of the logits before any adjustment or temperature.
struct Drawn {
  Token token = 0;  // -1 if the row's logits are not finite: the model has broken down
  float logprob = 0;
  std::array<protocol::TokenLogprob, protocol::max_top_logprobs> top{};  // likeliest, then lowest
};

// It may overwrite the logits.
struct Sample {
  float* logits = nullptr;  // [draws][width]
  int width = 0;
  int token_count =
      0;  // columns from here on do not exist, for choices and log-probabilities alike
  std::span<const Draw> draws;
  std::span<Drawn> results;
};

}  // namespace headgate::engine
