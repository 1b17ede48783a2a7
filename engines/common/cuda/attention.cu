// The query heads that share a key head are rows of one matrix, token by token, so a page is read
// once for all of them. The grid is [stretches of 64 rows][kv heads][splits of the context].
#include "engines/common/cuda/attention.h"
#include "engines/common/cuda/kernel.cuh"
#include "engines/common/cuda/tiles.h"

namespace headgate::engine::cuda {
namespace {

constexpr int warps = 4;
constexpr int threads = warps * warp_lanes;
constexpr int warp_rows = 16;
constexpr int block_rows = warps * warp_rows;

// The context is split until the grid has this many blocks for each multiprocessor.
constexpr int blocks_per_multiprocessor = 2;
constexpr int min_split_pages = 2;

constexpr float log2_e = 1.44269504F;
// A running maximum starts here, not at −∞, so that a row that has seen nothing stays a number.
constexpr float lowest_score = -1e30F;

struct Job {
  Attention operation;
  Step step;
  int group;  // query heads for each key head
  int splits;
  // [tokens × heads][splits][head_size + 2]: a split's weighted values, largest score, total weight
  float* partials;

  __device__ int head_size() const { return operation.shape.head_size; }
  __device__ float score_scale() const { return log2_e / sqrtf(static_cast<float>(head_size())); }

  __device__ float* query(int token, int head) const {
    const int stride = head_size() * (operation.shape.gated ? 2 : 1);
    return row_of(operation.query, token * operation.shape.heads + head, stride);
  }

  // The keys of one head in a sequence's page. Its values follow.
  template <class Element>
  __device__ Element* keys(const Sequence& sequence, int page, int kv_head) const {
    const std::size_t index = step.pages[sequence.first_page + page];
    return row_of(reinterpret_cast<Element*>(operation.cache),
                  index * operation.shape.kv_heads + kv_head, 2 * page_tokens * head_size());
  }

  __device__ int split_pages(const Sequence& sequence) const {
    const int pages = pages_for(sequence.position + sequence.count);
    return max(divide_up(pages, splits), int{min_split_pages});
  }

  __device__ int splits_in_use(const Sequence& sequence) const {
    return divide_up(sequence.position + sequence.count, split_pages(sequence) * page_tokens);
  }

  __device__ float* partial(int token, int head, int split) const {
    return row_of(partials, (token * operation.shape.heads + head) * splits + split,
                  head_size() + 2);
  }
};

__device__ void store(float& to, float value) {
  to = value;
}

__device__ void store(std::uint16_t& to, float value) {
  to = static_cast<std::uint16_t>(pack_halves(min(max(value, -f16_max), +f16_max), 0));
}

// One warp norms and rotates a head. `to` may be `from`.
template <class Element>
__device__ void rotate_head(const Attention& operation, const float* from, const float* norm,
                            int position, Element* to) {
  const int size = operation.shape.head_size;
  float scale = 1;
  if (norm) {
    float squares = 0;
    for (int i = lane_index(); i < size; i += warp_lanes) {
      squares += from[i] * from[i];
    }
    scale = inverse_rms(warp_reduce(squares, Sum()), size, operation.epsilon);
    __syncwarp();
  }
  const auto normed = [&](int i) { return norm ? from[i] * scale * norm[i] : from[i]; };
  const int half = operation.shape.rotary_size / 2;
  for (int i = lane_index(); i < half; i += warp_lanes) {
    float sine;
    float cosine;
    sincosf(static_cast<float>(position) * operation.rope_frequencies[i], &sine, &cosine);
    const float x = normed(i) * operation.rope_scale;
    const float y = normed(i + half) * operation.rope_scale;
    store(to[i], x * cosine - y * sine);
    store(to[i + half], y * cosine + x * sine);
  }
  for (int i = 2 * half + lane_index(); i < size; i += warp_lanes) {
    store(to[i], normed(i));
  }
}

// A warp for each token and head: queries are rotated in place, keys and values go to the cache.
template <class Element>
__global__ void cache_kernel(const __grid_constant__ Job job) {
  const Attention& operation = job.operation;
  const int token = static_cast<int>(blockIdx.x);
  const int head = static_cast<int>(blockIdx.y) * warps + warp_index();
  const int kv_head = head - operation.shape.heads;
  const Sequence sequence = job.step.sequences[job.step.owners[token]];
  const int position = sequence.position + token - sequence.first_token;
  if (kv_head < 0) {
    float* query = job.query(token, head);
    rotate_head(operation, query, operation.query_norm, position, query);
  } else if (kv_head < operation.shape.kv_heads) {
    const int size = job.head_size();
    const int row = token * operation.shape.kv_heads + kv_head;
    Element* key = job.keys<Element>(sequence, position / page_tokens, kv_head) +
                   position % page_tokens * size;
    rotate_head(operation, row_of(operation.key, row, size), operation.key_norm, position, key);
    for (int i = lane_index(); i < size; i += warp_lanes) {
      store(key[page_tokens * size + i], row_of(operation.value, row, size)[i]);
    }
  }
}

// The rows and pages of one block.
struct Assignment {
  __device__ explicit Assignment(const Job& job)
      : rows(job.step.stretch(static_cast<int>(blockIdx.x), block_rows, job.group)),
        group(job.group) {
    const int pages = job.split_pages(rows.sequence);
    first_page = static_cast<int>(blockIdx.z) * pages;
    end_page = min(first_page + pages, position(rows.count - 1) / page_tokens + 1);
    idle = rows.count <= 0 || static_cast<int>(blockIdx.z) >= job.splits_in_use(rows.sequence);
  }

  __device__ static int kv_head() { return static_cast<int>(blockIdx.y); }
  __device__ int token(int row) const { return rows.sequence.first_token + step_of(row); }
  __device__ int position(int row) const { return rows.sequence.position + step_of(row); }
  __device__ int head(int row) const { return kv_head() * group + (rows.first + row) % group; }
  __device__ int step_of(int row) const { return (rows.first + row) / group; }

  Stretch rows;
  int group;
  int first_page;
  int end_page;
  bool idle;
};

// Takes the weighted values of one token and head.
class Sink {
 public:
  // Into the output: divided by the total weight, and gated.
  __device__ Sink(const Job& job, int token, int head, float total)
      : to_(row_of(job.operation.output, token * job.operation.shape.heads + head,
                   job.head_size())),
        gate_(job.operation.shape.gated ? job.query(token, head) + job.head_size() : nullptr),
        scale_(1 / total) {}

  // Into the output if the context is whole, else into this block's partial result.
  __device__ Sink(const Job& job, int token, int head, float total, float largest, bool leader)
      : Sink(job, token, head, total) {
    if (job.splits > 1) {
      to_ = job.partial(token, head, static_cast<int>(blockIdx.z));
      gate_ = nullptr;
      scale_ = 1;
      if (leader) {
        to_[job.head_size()] = largest;
        to_[job.head_size() + 1] = total;
      }
    }
  }

  __device__ void put(int dimension, float value) const {
    to_[dimension] = value * scale_ * (gate_ ? sigmoid(gate_[dimension]) : 1);
  }

 private:
  float* to_;
  const float* gate_;
  float scale_;
};

// Halves from one row of shared memory to the next. The spare 8 put eight rows in different banks.
constexpr int shared_stride(int head_size) {
  return head_size + 8;
}

// One lane's part in a warp's 16 rows, on tensor cores. It has two of the rows, 8 apart. Rows past
// the block's end are whatever shared memory holds, and are never written out.
template <int MaxHeadSize>
class WarpAttention {
 public:
  // Brings the warp's queries into shared memory as F16, each in a unit of its own (tiles.h).
  __device__ WarpAttention(const Job& job, const Assignment& assignment, std::uint16_t* queries)
      : size_(job.head_size()), queries_(queries + first_row() * shared_stride(size_)) {
    for (int row = 0; row < warp_rows && first_row() + row < assignment.rows.count; ++row) {
      const float* query =
          job.query(assignment.token(first_row() + row), assignment.head(first_row() + row));
      float largest = 0;
      for (int i = lane_index(); i < size_; i += warp_lanes) {
        largest = max(largest, fabsf(query[i]));
      }
      const float unit = unit_for(warp_reduce(largest, Max()));
      for (int i = lane_index(); i < size_; i += warp_lanes) {
        queries_[row * shared_stride(size_) + i] =
            static_cast<std::uint16_t>(pack_halves(query[i] * (1 / unit), 0));
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (first_row() + row == own_row(half)) {
          scales_[half] = unit * job.score_scale();
          positions_[half] = assignment.position(own_row(half));
        }
      }
    }
  }

  __device__ static int first_row() { return warp_index() * warp_rows; }

  // `keys` is a page in shared memory, with its values after it.
  __device__ void attend(int page, const std::uint16_t* keys) {
    float scores[4][4] = {};  // [octet of keys]
    add_scores(keys, scores);
    HalfPair weights[2][4];  // [16 keys]
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      soften(page, half, scores);
#pragma unroll
      for (int octet = 0; octet < 4; ++octet) {
        weights[octet / 2][octet % 2 * 2 + half] =
            pack_halves(scores[octet][2 * half], scores[octet][2 * half + 1]);
      }
    }
    const std::uint16_t* values = keys + (page_tokens + lane_index()) * shared_stride(size_);
#pragma unroll
    for (int octet = 0; octet < MaxHeadSize / 8; ++octet) {
      if (octet / 4 * 32 < size_) {
        HalfPair b[4];
        load_matrices_transposed(b, values + octet * 8);
        mma(sums_[octet], weights[0], b[0], b[1]);
        mma(sums_[octet], weights[1], b[2], b[3]);
      }
    }
  }

  __device__ void finish(const Job& job, const Assignment& assignment) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = warp_reduce<4>(totals_[half], Sum());
      const int row = own_row(half);
      if (row < assignment.rows.count) {
        const Sink sink(job, assignment.token(row), assignment.head(row), total, largest_[half],
                        own_column() == 0);
#pragma unroll
        for (int octet = 0; octet < MaxHeadSize / 8; ++octet) {
          if (octet * 8 < size_) {
            sink.put(octet * 8 + own_column(), sums_[octet][2 * half]);
            sink.put(octet * 8 + own_column() + 1, sums_[octet][2 * half + 1]);
          }
        }
      }
    }
  }

 private:
  __device__ static int own_row(int half) { return first_row() + lane_index() / 4 + 8 * half; }
  __device__ static int own_column() { return lane_index() % 4 * 2; }

  __device__ void add_scores(const std::uint16_t* keys, float (&scores)[4][4]) const {
    const int stride = shared_stride(size_);
    const std::uint16_t* query = queries_ + lane_index() % 16 * stride + lane_index() / 16 * 8;
    const std::uint16_t* key = keys + lane_index() % 8 * stride + lane_index() / 8 * 8;
    for (int dimension = 0; dimension < size_; dimension += 32) {
      HalfPair a[2][4];
      load_matrices(a[0], query + dimension);
      load_matrices(a[1], query + dimension + 16);
#pragma unroll
      for (int octet = 0; octet < 4; ++octet) {
        HalfPair b[4];
        load_matrices(b, key + octet * 8 * stride + dimension);
        mma(scores[octet], a[0], b[0], b[1]);
        mma(scores[octet], a[1], b[2], b[3]);
      }
    }
  }

  // One step of the running softmax, for one of the lane's rows: scores become weights.
  __device__ void soften(int page, int half, float (&scores)[4][4]) {
    float largest = largest_[half];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& score = scores[i / 2][2 * half + i % 2];
      const int position = page * page_tokens + i / 2 * 8 + own_column() + i % 2;
      score = position <= positions_[half] ? score * scales_[half] : -INFINITY;
      largest = max(largest, score);
    }
    largest = warp_reduce<4>(largest, Max());
    const float fade = exp2f(largest_[half] - largest);
    largest_[half] = largest;
    totals_[half] *= fade;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& score = scores[i / 2][2 * half + i % 2];
      score = exp2f(score - largest);
      totals_[half] += score;
    }
#pragma unroll
    for (auto& sum : sums_) {
      sum[2 * half] *= fade;
      sum[2 * half + 1] *= fade;
    }
  }

  int size_;
  std::uint16_t* queries_;
  int positions_[2] = {-1, -1};
  float scales_[2] = {};  // from a product of halves to a score, in bits
  float largest_[2] = {lowest_score, lowest_score};
  float totals_[2] = {};  // of this lane's columns only
  float sums_[MaxHeadSize / 8][4] = {};
};

// Shared memory: [64 queries], then two stages of [32 keys][32 values].
constexpr int shared_rows = block_rows + 2 * 2 * page_tokens;
static_assert(shared_rows * shared_stride(256) * 2 <= max_shared_bytes);

template <int MaxHeadSize>
__global__ void __launch_bounds__(threads, 1) attend_f16_kernel(const __grid_constant__ Job job) {
  const Assignment assignment(job);
  if (assignment.idle) {
    return;
  }
  const int size = job.head_size();
  const auto stage = [&](int page) {
    return shared_memory<std::uint16_t>() +
           (block_rows + page % 2 * 2 * page_tokens) * shared_stride(size);
  };
  // Four threads share a row, and copy 64 consecutive bytes of it at a time.
  const auto fetch = [&](int page) {
    if (page < assignment.end_page) {
      const auto* from =
          job.keys<std::uint16_t>(assignment.rows.sequence, page, Assignment::kv_head());
      for (int row = thread_index() / 4; row < 2 * page_tokens; row += threads / 4) {
        for (int i = thread_index() % 4 * 8; i < size; i += 32) {
          copy_async(stage(page) + row * shared_stride(size) + i, from + row * size + i);
        }
      }
    }
    commit_copies();
  };

  fetch(assignment.first_page);
  WarpAttention<MaxHeadSize> warp(job, assignment, shared_memory<std::uint16_t>());
  for (int page = assignment.first_page; page < assignment.end_page; ++page) {
    wait_for_copies<0>();
    __syncthreads();
    fetch(page + 1);
    if (warp.first_row() < assignment.rows.count) {
      warp.attend(page, stage(page));
    }
  }
  warp.finish(job, assignment);
}

// An F32 cache is asked for when precision matters more than speed, so this uses no tensor cores.
// A warp takes one row at a time: a lane for each key of a page, then for each dimension.
__global__ void attend_f32_kernel(const __grid_constant__ Job job) {
  const Assignment assignment(job);
  const int size = job.head_size();
  for (int row = warp_index(); !assignment.idle && row < assignment.rows.count; row += warps) {
    const float* query = job.query(assignment.token(row), assignment.head(row));
    float largest = lowest_score;
    float total = 0;
    float sums[lane_dimensions] = {};
    for (int page = assignment.first_page; page < assignment.end_page; ++page) {
      const float* keys = job.keys<float>(assignment.rows.sequence, page, Assignment::kv_head());
      const int visible = min(assignment.position(row) + 1 - page * page_tokens, int{page_tokens});
      float score = 0;
      for (int i = 0; i < size; ++i) {
        score += query[i] * keys[lane_index() * size + i];
      }
      score = lane_index() < visible ? score * job.score_scale() : -INFINITY;
      const float earlier = largest;
      largest = max(largest, warp_reduce(score, Max()));
      const float fade = exp2f(earlier - largest);
      const float own_weight = exp2f(score - largest);
      total = total * fade + warp_reduce(own_weight, Sum());
      for (float& sum : sums) {
        sum *= fade;
      }
      for (int key = 0; key < visible; ++key) {
        const float weight = __shfl_sync(all_lanes, own_weight, key);
        const float* value = keys + (page_tokens + key) * size + lane_index();
#pragma unroll
        for (int i = 0; i < lane_dimensions; ++i) {
          sums[i] += i * warp_lanes < size ? weight * value[i * warp_lanes] : 0;
        }
      }
    }
    const Sink sink(job, assignment.token(row), assignment.head(row), total, largest,
                    lane_index() == 0);
#pragma unroll
    for (int i = 0; i < lane_dimensions; ++i) {
      if (i * warp_lanes < size) {
        sink.put(i * warp_lanes + lane_index(), sums[i]);
      }
    }
  }
}

// A block for each token and head, a thread for each dimension.
__global__ void merge_kernel(const __grid_constant__ Job job) {
  const int token = static_cast<int>(blockIdx.x);
  const int head = static_cast<int>(blockIdx.y);
  const int size = job.head_size();
  const int splits = job.splits_in_use(job.step.sequences[job.step.owners[token]]);
  float largest = lowest_score;
  for (int split = 0; split < splits; ++split) {
    largest = max(largest, job.partial(token, head, split)[size]);
  }
  float total = 0;
  float sum = 0;
  for (int split = 0; split < splits; ++split) {
    const float* partial = job.partial(token, head, split);
    const float weight = exp2f(partial[size] - largest);
    total += weight * partial[size + 1];
    sum += weight * partial[thread_index()];
  }
  Sink(job, token, head, total).put(thread_index(), sum);
}

// A grid that is split has at most this many blocks, each with at most block_rows rows.
float* take_partials(Arena& scratch, const AttentionShape& shape, int multiprocessors) {
  const std::size_t rows = multiprocessors * blocks_per_multiprocessor * block_rows;
  return scratch.take<float>(rows * (shape.head_size + 2));
}

}  // namespace

void plan_attention(Arena& scratch, const StepLimits& limits, int multiprocessors) {
  take_partials(scratch, limits.attention, multiprocessors);
}

void run_attention(Workspace workspace, const Step& step, const Attention& operation) {
  const AttentionShape& shape = operation.shape;
  const Stream& stream = workspace.stream;
  const int group = shape.heads / shape.kv_heads;
  const int stretches = step.stretches(block_rows, group);
  const int wanted = workspace.stream.multiprocessors() * blocks_per_multiprocessor;
  const Job job{
      .operation = operation,
      .step = step,
      .group = group,
      .splits = std::max(1, wanted / std::max(1, stretches * shape.kv_heads)),
      .partials = take_partials(workspace.scratch, shape, workspace.stream.multiprocessors())};

  const dim3 heads(step.token_count, divide_up(shape.heads + shape.kv_heads, warps));
  const dim3 grid(stretches, shape.kv_heads, job.splits);
  if (shape.cache == CacheType::f16) {
    const auto kernel = shape.head_size <= 64    ? attend_f16_kernel<64>
                        : shape.head_size <= 128 ? attend_f16_kernel<128>
                                                 : attend_f16_kernel<256>;
    launch(stream, cache_kernel<std::uint16_t>, heads, threads, 0, job);
    launch(stream, kernel, grid, threads, shared_rows * shared_stride(shape.head_size) * 2, job);
  } else {
    launch(stream, cache_kernel<float>, heads, threads, 0, job);
    launch(stream, attend_f32_kernel, grid, threads, 0, job);
  }
  if (job.splits > 1) {
    launch(stream, merge_kernel, dim3(step.token_count, shape.heads), shape.head_size, 0, job);
  }
}

}  // namespace headgate::engine::cuda
