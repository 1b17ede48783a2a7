// Flash attention over pages.
//
// For each key head, a page holds its keys as one panel, [head_size][32 tokens], and then its
// values as panels of 32 dimensions, [head_size / 32][32 tokens][32].
#pragma once

#include "engines/common/cpu/kernels/math.h"
#include "engines/common/cpu/kernels/tile.h"

namespace headgate::engine::cpu::HEADGATE_ISA {

static_assert(page_tokens == panel_rows);

// Pages scored before each update of the running softmax.
inline constexpr int softmax_pages = 4;
inline constexpr int softmax_keys = softmax_pages * page_tokens;

template <Codes Kind>
struct HeadCache {
  using Element = std::conditional_t<Kind == Codes::f16, std::uint16_t, float>;

  Element* keys;
  Element* values;

  HeadCache(std::byte* page, int head_size, int kv_head)
      : keys(reinterpret_cast<Element*>(page) + 2 * kv_head * head_size * page_tokens),
        values(keys + head_size * page_tokens) {}

  static Vector<Element> encode(Floats value) {
    if constexpr (Kind == Codes::f16) {
      return to_halves(max(splat(-f16_max), min(splat(f16_max), value)));
    } else {
      return value;
    }
  }

  void write(int slot, int head_size, const float* key, const float* value) const {
    for (int i = 0; i < head_size; i += lanes) {
      const auto key_part = encode(load(key + i));
      for (int lane = 0; lane < lanes; ++lane) {
        keys[(i + lane) * page_tokens + slot] = key_part[lane];
      }
      const auto value_part = encode(load(value + i));
      Element* place = values + (i / panel_rows * page_tokens + slot) * panel_rows + i % panel_rows;
      std::memcpy(place, &value_part, sizeof(value_part));
    }
  }
};

inline void rotate(float* __restrict head, const float* __restrict rotation, int half) {
  for (int i = 0; i < half; ++i) {
    const float first = head[i];
    const float second = head[half + i];
    head[i] = first * rotation[i] - second * rotation[half + i];
    head[half + i] = second * rotation[i] + first * rotation[half + i];
  }
}

[[gnu::flatten]] inline void enter_token(const Attention& op, const TokenEntry& entry) {
  const AttentionShape& shape = op.shape;
  const int size = shape.head_size;
  const int group = shape.heads / shape.kv_heads;
  const float score_scale = log2_e / __builtin_sqrtf(size);
  for (int head = 0; head < shape.heads; ++head) {
    float* query = entry.queries + head / group * entry.query_stride + head % group * size;
    const float* raw = op.query + (entry.row * shape.heads + head) * size * (shape.gated ? 2 : 1);
    rms_norm(raw, size, op.query_norm, op.epsilon, query);
    rotate(query, entry.rotation, shape.rotary_size / 2);
    for (int i = 0; i < size; i += lanes) {
      store(query + i, load(query + i) * score_scale);
    }
  }
  for (int head = 0; head < shape.kv_heads; ++head) {
    const std::ptrdiff_t start = (entry.row * shape.kv_heads + head) * size;
    float key[largest_head];
    rms_norm(op.key + start, size, op.key_norm, op.epsilon, key);
    rotate(key, entry.rotation, shape.rotary_size / 2);
    if (shape.cache == CacheType::f16) {
      HeadCache<Codes::f16>(entry.page, size, head).write(entry.slot, size, key, op.value + start);
    } else {
      HeadCache<Codes::f32>(entry.page, size, head).write(entry.slot, size, key, op.value + start);
    }
  }
}

// Turns one row's scores into weights, of which the first `visible` count, and rescales its sums.
inline void update_softmax(float* scores, int keys, int visible, int row, int head_size,
                           PartialAttention& partial) {
  for (int key = max(0, visible); key < keys; ++key) {
    scores[key] = -__builtin_inff();
  }
  Floats tops = splat(partial.largest[row]);
  for (int key = 0; key < keys; key += lanes) {
    tops = max(tops, load(scores + key));
  }
  const float top = max_lane(tops);
  Floats sum{};
  for (int key = 0; key < keys; key += lanes) {
    const Floats weight = exp2(load(scores + key) - top);
    store(scores + key, weight);
    sum += weight;
  }
  if (top > partial.largest[row]) {
    const Floats keep = exp2(splat(partial.largest[row] - top));
    float* values = partial.values + row * head_size;
    for (int i = 0; i < head_size; i += lanes) {
      store(values + i, load(values + i) * keep);
    }
    partial.total[row] *= keep[0];
    partial.largest[row] = top;
  }
  partial.total[row] += sum_lanes(sum);
}

template <Codes Kind>
void attend_pages(const Attention& op, const AttentionTask& task, PartialAttention& partial) {
  const int size = op.shape.head_size;
  const int group = op.shape.heads / op.shape.kv_heads;
  const auto cache = [&](int page) {
    return HeadCache<Kind>(op.cache + task.sequence->pages[page] * page_bytes(op.shape), size,
                           task.kv_head);
  };
  alignas(64) float scores[attention_rows * softmax_keys];
  for (int first = task.first_page; first < task.end_page; first += softmax_pages) {
    const int pages = min(softmax_pages, task.end_page - first);
    for (int page = 0; page < pages; ++page) {
      multiply_floats<Kind>(contiguous(cache(first + page).keys, size),
                            {task.queries, size, task.rows},
                            Overwrite{scores + page * page_tokens, softmax_keys});
    }
    for (int row = 0; row < task.rows; ++row) {
      const int position = task.sequence->position + (task.first_row + row) / group;
      update_softmax(scores + row * softmax_keys, pages * page_tokens,
                     position + 1 - first * page_tokens, row, size, partial);
    }
    for (int page = 0; page < pages; ++page) {
      const FloatRows weights{scores + page * page_tokens, softmax_keys, task.rows};
      for (int i = 0; i < size; i += panel_rows) {
        multiply_floats<Kind>(contiguous(cache(first + page).values + i * page_tokens, page_tokens),
                              weights, Update{partial.values + i, size});
      }
    }
  }
}

[[gnu::flatten]] inline void attend(const Attention& op, const AttentionTask& task,
                                    PartialAttention& partial) {
  std::memset(partial.values, 0, sizeof(float) * task.rows * op.shape.head_size);
  for (int row = 0; row < task.rows; ++row) {
    partial.largest[row] = lowest;
    partial.total[row] = 0;
  }
  if (op.shape.cache == CacheType::f16) {
    attend_pages<Codes::f16>(op, task, partial);
  } else {
    attend_pages<Codes::f32>(op, task, partial);
  }
}

[[gnu::flatten]] inline void finish_attention(const Attention& op, const AttentionTask& task,
                                              const PartialAttention* partials, int count) {
  const int size = op.shape.head_size;
  const int group = op.shape.heads / op.shape.kv_heads;
  for (int row = 0; row < task.rows; ++row) {
    const std::ptrdiff_t token = task.batch_row + (task.first_row + row) / group;
    const std::ptrdiff_t head =
        token * op.shape.heads + task.kv_head * group + (task.first_row + row) % group;
    float* output = op.output + head * size;
    float top = lowest;
    for (int part = 0; part < count; ++part) {
      top = max(top, partials[part].largest[row]);
    }
    Floats total{};
    for (int part = 0; part < count; ++part) {
      const Floats weight = exp2(splat(partials[part].largest[row] - top));
      total += weight * partials[part].total[row];
      for (int i = 0; i < size; i += lanes) {
        store(output + i, weight * load(partials[part].values + row * size + i) +
                              (part > 0 ? load(output + i) : Floats{}));
      }
    }
    for (int i = 0; i < size; i += lanes) {
      const Floats gate =
          op.shape.gated ? sigmoid(load(op.query + (2 * head + 1) * size + i)) : splat(1);
      store(output + i, load(output + i) * gate / total);
    }
  }
}

}  // namespace headgate::engine::cpu::HEADGATE_ISA
