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

#include "engines/common/arithmetic.h"
#include "engines/common/device/cursor.h"
#include "engines/common/model/spec.h"
#include "engines/common/weights/source.h"
#include "engines/protocol/messages.h"

namespace headgate::engine {

// Tokens in one page of the key and value cache.
inline constexpr int page_tokens = 32;

constexpr int pages_for(int tokens) {
  return ceil_div(tokens, page_tokens);
}

// Bytes of one page in one layer. How they are arranged is the device's own affair.
constexpr std::size_t page_bytes(const AttentionShape& shape) {
  const std::size_t element = shape.cache == CacheType::f16 ? 2 : 4;
  const std::size_t head =
      shape.cache == CacheType::i8 ? shape.head_size + sizeof(float) : element * shape.head_size;
  return 2 * head * page_tokens * shape.kv_heads;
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

inline constexpr int max_state_saves = 3;  // of one sequence in one pass

// The slots other than its own that a sequence's recurrent state passes through. Nothing else in
// the pass writes to them, or reads the ones that are saved to.
struct StateRoute {
  struct Save {
    int rows = 0;  // after so many of the sequence's: more than 0, fewer than all, and ascending
    int slot = 0;
  };

  int resume_slot = -1;  // if set, the state comes from there, and stays there too
  int save_count = 0;
  std::array<Save, max_state_saves> saves{};
};

// The rows of a sequence between two saves. They take the state in one slot to another, or the
// same.
struct Leg {
  int first = 0;
  int count = 0;
  int from_slot = 0;
  int to_slot = 0;
};

// One sequence's part of a pass. Prefill, a chunk, decode and verification differ only in `count`.
struct SequenceStep {
  int count = 0;     // new tokens, which follow those of the sequence before in the batch
  int position = 0;  // of the first new token: how many are cached already
  std::span<const std::int32_t> pages;  // covers position + count tokens
  int state_slot = 0;                   // ignored by models without recurrent state
  // If set, the rows are tentative: they leave the recurrent state as it is, and Device::commit
  // later takes the first *kept of them into it. Such sequences come first in a batch, have at most
  // max_verified_rows rows, and are not at position 0. Pages need no such care: what a rejected row
  // wrote lies past the sequence's end.
  const std::int32_t* kept = nullptr;
  StateRoute route{};  // none for tentative rows

  constexpr int leg_count() const { return route.save_count + 1; }

  constexpr Leg leg(int index) const {
    using Save = StateRoute::Save;
    const Save start = index > 0 ? route.saves[index - 1]
                                 : Save{0, route.resume_slot < 0 ? state_slot : route.resume_slot};
    const Save end = index < route.save_count ? route.saves[index] : Save{count, state_slot};
    return {start.rows, end.rows - start.rows, start.slot, end.slot};
  }
};

// An entry of a batch that only the device knows yet. It becomes max(0, *source + offset) when the
// pass starts. For a position, what the batch itself holds is an upper bound.
struct Link {
  enum class Entry : std::uint8_t { token, position, output_row };

  Entry entry = Entry::token;
  int index = 0;  // in `tokens`, `sequences` or `output_rows`
  const std::int32_t* source = nullptr;
  int offset = 0;

  constexpr int value() const { return *source + offset < 0 ? 0 : *source + offset; }
};

struct Batch {
  std::span<const Token> tokens;
  std::span<const SequenceStep> sequences;
  std::span<const std::int32_t> output_rows;  // the rows of `tokens` that need logits, ascending
  std::span<const Link> links;                // at most one for each entry
};

// *target = value. The targets of one call are distinct.
struct Write {
  std::int32_t* target = nullptr;
  std::int32_t value = 0;
};

// The input of a matrix product: x, or x / rms(x) × norm.
struct Input {
  const float* values = nullptr;  // [rows][the matrix's columns]
  int rows = 0;
  const float* norm = nullptr;  // [columns]
  float epsilon = 0;
};

// Writes the input's rows, normed or as they are, `stride` floats apart.
struct Normalize {
  Input input;
  int width = 0;
  float* output = nullptr;
  int stride = 0;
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
  float* output = nullptr;     // [tokens][output_width]; without it or `query`, it only caches
  bool causal = true;          // if not, a query also sees the later new tokens of its sequence
  int window = 0;              // if set, a query sees no key that is this far behind it, or further
};

// Gated DeltaNet over the batch. Each channel of `qkv` passes through the causal convolution and
// SiLU. Then for each token and value head, with the state S [key_size][value_size]:
//   k ← k / √(Σk² + 1e-6)      q ← q / √(Σq² + 1e-6) / √key_size
//   S ← S × exp(decay × softplus(a + time_bias))
//   S ← S + sigmoid(b) × k (v − Sᵀk)ᵀ
//   output = Sᵀq / rms(Sᵀq) ⊙ norm ⊙ silu(z)
// A sequence at position 0 starts from a zero state, whatever its slot holds. Each of its legs
// gives what a pass of its own would.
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
  // This layer's notes on tentative rows, [those rows][journal_floats], arranged as the device
  // likes.
  float* journal = nullptr;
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

// How to choose a token from one row of logits. After `adjusted`, temperature 0 takes the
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
  int top_logprobs = -1;  // -1: no log-probabilities at all
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  const Tally* tallies = nullptr;  // one for each token; without them, no penalty and no bias
  Cursor* cursor = nullptr;
  int depth = 0;  // the row is that of cursor->tokens[depth]
  // A bit for each token, set if it may be drawn; one at least is. The others do not exist for the
  // choice, so it comes before top_k, top_p and min_p. Null allows all. Not with Sample::ids.
  const std::uint32_t* mask = nullptr;

  constexpr bool allows(Token token) const {
    return mask == nullptr || ((mask[token / 32] >> (token % 32)) & 1) != 0;
  }

  // Of the token that is drawn. It keys the noise.
  constexpr int position() const { return cursor->position + depth + 1; }

  // How many of the drafts up to this row are `token`.
  constexpr int drafted(Token token) const {
    int count = 0;
    for (int row = 1; row <= depth; ++row) {
      count += cursor->tokens[row] == token ? 1 : 0;
    }
    return count;
  }

  // The logit after penalties and bias, for a token that was drafted `drafts` times.
  constexpr float adjusted(float logit, Tally tally, int drafts) const {
    const int outputs = static_cast<int>(tally.outputs) + drafts;
    if (outputs > 0 || tally.in_prompt != 0) {
      logit = logit > 0 ? logit / repetition_penalty : logit * repetition_penalty;
    }
    const float penalty = outputs > 0 ? presence_penalty + frequency_penalty * outputs : 0;
    return logit + (tally.bias - penalty);
  }
};

// Log-probabilities are those of the logits before any adjustment or temperature.
struct Drawn {
  Token token = 0;  // -1 if the row's logits are not finite: the model has broken down
  float logprob = 0;
  std::array<protocol::TokenLogprob, protocol::max_top_logprobs> top{};  // likeliest, then lowest
};

// Each draw's token also goes to cursor->drawn[depth]. It may overwrite the logits.
//
// When `drafting`, it goes to cursor->tokens[depth + 1] instead (0 for −1), and no draft counts as
// output. A drafter that agrees with its model draws the same token, because the noise is the same.
struct Sample {
  float* logits = nullptr;  // [draws][width]
  int width = 0;
  int token_count = 0;  // later columns do not exist, for choices and log-probabilities alike
  std::span<const Draw> draws;
  Drawn* results = nullptr;  // [draws]
  bool drafting = false;
  const Token* ids = nullptr;  // [token_count], ascending: each column's token, if not its index

  constexpr Token token_at(int column) const { return ids != nullptr ? ids[column] : column; }

  // What every device does with a row's result.
  constexpr void deliver(const Draw& draw, Token token) const {
    if (drafting) {
      draw.cursor->tokens[draw.depth + 1] = token < 0 ? 0 : token;
    } else {
      draw.cursor->drawn[draw.depth] = token;
    }
  }
};

// Runs accept() of cursor.h on each verdict.
struct Accept {
  std::span<const Verdict> verdicts;
  const Token* stop_tokens = nullptr;
  int stop_count = 0;
};

}  // namespace headgate::engine
