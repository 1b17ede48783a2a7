// Weights are the tensor core's 16-row operand and tokens its 8-column one, so decode wastes
// little. A block streams its strips and its tokens' activations through a ring of shared-memory
// stages, a tile at a time. The grid is [token groups][runs of strips][splits of the columns].
#include <array>
#include <utility>

#include "engines/common/cuda/codes.cuh"
#include "engines/common/cuda/product.h"

namespace headgate::engine::cuda {
namespace {

constexpr int octet_tokens = 8;

struct BlockShape {
  int octets;                     // of tokens
  int strips;                     // for each warp
  int warps;                      // halved until two stages fit
  int stages;                     // 2 to 4; as many of these as fit
  int blocks_per_multiprocessor;  // the columns are split until the grid is this large

  constexpr int tokens() const { return octets * octet_tokens; }
  constexpr int rows() const { return warps * strips * strip_rows; }
};

// The first that holds a product's tokens is used, or else the last.
constexpr std::array block_shapes{
    BlockShape{.octets = 1, .strips = 1, .warps = 4, .stages = 4, .blocks_per_multiprocessor = 6},
    BlockShape{.octets = 4, .strips = 1, .warps = 4, .stages = 3, .blocks_per_multiprocessor = 4},
    BlockShape{.octets = 8, .strips = 2, .warps = 8, .stages = 3, .blocks_per_multiprocessor = 1},
};
constexpr int max_threads = 256;
constexpr int min_split_tiles = 2;

// Two stages of the last shape do not fit with F32 weights.
constexpr int last_shape(Encoding encoding) {
  return static_cast<int>(block_shapes.size()) - (encoding == Encoding::two_half ? 2 : 1);
}

// One token's activations in a stage. The 16 spare bytes put eight tokens in different banks.
constexpr int token_bytes(Encoding encoding) {
  return term_count(encoding) * tile_columns * 2 + 16;
}

// Floats from one token's sums to the next. The 4 spare ones put a warp's sums in different banks.
constexpr int sums_stride(int block_rows) {
  return block_rows + 4;
}

struct Product {
  TiledMatrix matrix;
  Operand operand;
  const RowGroup* groups;
  Destination destination;
  int stages;
  int stage_bytes;  // [tokens][token_bytes], then [warps × strips] tiles
  float* partials;  // [blocks][tokens][rows]
  int* arrivals;    // [blocks ÷ splits]
};

// A lane's view of one strip: it decodes the operands of one span after another.
template <Encoding E>
class StripDecoder {
 public:
  __device__ void start(const TiledMatrix& matrix, int index, int strip) {
    if constexpr (is_scaled(E)) {
      factor_ = matrix.factors[index] * SpanCodes<E>::gain;
      for (int half = 0; half < 2; ++half) {
        inverse_units_[half] =
            1 / matrix.unit(index, strip * strip_rows + pair_row(lane_index(), half));
      }
    }
  }

  // The four lanes that share two rows each work out the terms for one of the span's four steps.
  __device__ void load(const TileFormat& format, const std::byte* tile, int span) {
    codes_.load(tile, span);
    if constexpr (is_scaled(E)) {
      const int column = span * span_columns + lane_index() % 4 * 16;
      const auto a = group_terms<half_to_float>(format, tile, pair_row(lane_index(), 0), column);
      const auto b = group_terms<half_to_float>(format, tile, pair_row(lane_index(), 1), column);
      scales_ =
          pack_halves(a.scale * factor_ * inverse_units_[0], b.scale * factor_ * inverse_units_[1]);
      zeros_ = pack_halves(a.zero + SpanCodes<E>::bias, b.zero + SpanCodes<E>::bias);
      addends_ = pack_halves(-a.minimum * inverse_units_[0], -b.minimum * inverse_units_[1]);
    }
  }

  // The weights of columns 16 × step onwards, in their rows' units.
  __device__ void decode(const TileFormat& format, int step,
                         HalfPair (&weights)[term_count(E)][4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      weights[0][i] = codes_.decode(format, 4 * step + i);
      if constexpr (E == Encoding::two_half) {
        weights[1][i] = codes_.remainder(4 * step + i);
      }
    }
    if constexpr (is_scaled(E)) {
      const int holder = lane_index() / 4 * 4 + step;
      const HalfPair scales = __shfl_sync(all_lanes, scales_, holder);
      HalfPair zeros = 0;
      HalfPair addends = 0;
      if constexpr (E != Encoding::fp8) {
        zeros = __shfl_sync(all_lanes, zeros_, holder);
        addends = __shfl_sync(all_lanes, addends_, holder);
      }
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        weights[0][i] = apply<0>(weights[0][i], scales, zeros, addends);
        weights[0][i + 1] = apply<1>(weights[0][i + 1], scales, zeros, addends);
      }
    }
  }

 private:
  // The subtraction is exact, so a weight is rounded once, after its terms are.
  template <int Half>
  __device__ static HalfPair apply(HalfPair decoded, HalfPair scales, HalfPair zeros,
                                   HalfPair addends) {
    return multiply_add_halves(subtract_halves(decoded, spread_half<Half>(zeros)),
                               spread_half<Half>(scales), spread_half<Half>(addends));
  }

  SpanCodes<E> codes_;
  float factor_;
  float inverse_units_[2];
  HalfPair scales_;  // these three: the upper row's, then the lower row's
  HalfPair zeros_;
  HalfPair addends_;
};

// One thread's part in a block of the product. Strips past the matrix's end repeat its last, and
// tokens past the group's end are whatever shared memory holds: neither is ever written out.
template <Encoding E, int Strips, int Octets>
class ProductThread {
 public:
  __device__ ProductThread(const Product& product, RowGroup group)
      : product_(product),
        group_(group),
        first_strip_((static_cast<int>(blockIdx.y) * block_warps() + warp_index()) * Strips) {
#pragma unroll
    for (int s = 0; s < Strips; ++s) {
      decoders_[s].start(product.matrix, group.matrix, strip(s));
    }
  }

  __device__ void fetch(int tile, std::byte* stage) const {
    const TiledMatrix& matrix = product_.matrix;
    constexpr int pieces = terms * tile_columns / 8;
    for (int i = thread_index(); i < group_.count * pieces; i += block_threads()) {
      const std::uint16_t* from = row_of(product_.operand.halves, group_.first + i / pieces,
                                         matrix.strip_tiles * pieces * 8);
      copy_async(stage + i / pieces * token_bytes(E) + i % pieces * 16,
                 from + (tile * pieces + i % pieces) * 8);
    }
#pragma unroll
    for (int s = 0; s < Strips; ++s) {
      const std::byte* from = matrix.tile(group_.matrix, strip(s), tile);
      for (int at = lane_index() * 16; at < matrix.format.bytes; at += warp_lanes * 16) {
        copy_async(stage + tile_offset(s) + at, from + at);
      }
    }
  }

  __device__ void accumulate(const std::byte* stage) {
    if (first_strip_ >= product_.matrix.strips) {
      return;
    }
    const TileFormat& format = product_.matrix.format;
    const std::byte* activations =
        stage + lane_index() % 8 * token_bytes(E) + lane_index() / 8 * 16;
#pragma unroll 1
    for (int span = 0; span < tile_columns / span_columns; ++span) {
#pragma unroll
      for (int s = 0; s < Strips; ++s) {
        decoders_[s].load(format, stage + tile_offset(s), span);
      }
#pragma unroll
      for (int step = 0; step < span_columns / 16; step += 2) {
        accumulate_two_steps(step, activations + (span * span_columns + step * 16) * 2);
      }
    }
  }

  // Leaves the sums in shared memory for a ResultWriter.
  __device__ void hand_over() const {
    const int stride = sums_stride(block_warps() * Strips * strip_rows);
    float* sums = shared_memory<float>() + lane_index() % 4 * 2 * stride +
                  warp_index() * Strips * strip_rows + lane_index() / 4;
#pragma unroll
    for (int s = 0; s < Strips; ++s) {
#pragma unroll
      for (int octet = 0; octet < Octets; ++octet) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          sums[(octet * octet_tokens + i % 2) * stride + s * strip_rows + i / 2 * 8] =
              sums_[s][octet][i];
        }
      }
    }
  }

 private:
  static constexpr int terms = term_count(E);

  __device__ int strip(int s) const { return min(first_strip_ + s, product_.matrix.strips - 1); }

  __device__ int tile_offset(int s) const {
    return Octets * octet_tokens * token_bytes(E) +
           (warp_index() * Strips + s) * product_.matrix.format.bytes;
  }

  // One load brings an octet's activations for 32 columns. With two terms on each side, the product
  // of the two remainders is below F32's precision and is left out.
  __device__ void accumulate_two_steps(int step, const std::byte* activations) {
    HalfPair weights[Strips][2][terms][4];
#pragma unroll
    for (int s = 0; s < Strips; ++s) {
      decoders_[s].decode(product_.matrix.format, step, weights[s][0]);
      decoders_[s].decode(product_.matrix.format, step + 1, weights[s][1]);
    }
#pragma unroll
    for (int octet = 0; octet < Octets; ++octet) {
      if (octet > 0 && octet * octet_tokens >= group_.count) {
        break;
      }
#pragma unroll
      for (int term = 0; term < terms; ++term) {
        HalfPair b[4];
        load_matrices(
            b, activations + octet * octet_tokens * token_bytes(E) + term * tile_columns * 2);
#pragma unroll
        for (int s = 0; s < Strips; ++s) {
#pragma unroll
          for (int weight_term = 0; weight_term + term < terms; ++weight_term) {
            mma(sums_[s][octet], weights[s][0][weight_term], b[0], b[1]);
            mma(sums_[s][octet], weights[s][1][weight_term], b[2], b[3]);
          }
        }
      }
    }
  }

  const Product& product_;
  RowGroup group_;
  int first_strip_;
  StripDecoder<E> decoders_[Strips];
  float sums_[Strips][Octets][4] = {};
};

// One thread's part in turning a block's sums into outputs: one matrix row, for some of the tokens.
class ResultWriter {
 public:
  __device__ ResultWriter(const Product& product, RowGroup group, int block_rows, int block_tokens)
      : product_(product),
        group_(group),
        block_rows_(block_rows),
        block_tokens_(block_tokens),
        own_row_(thread_index() % block_rows),
        first_token_(thread_index() / block_rows),
        token_step_(block_threads() / block_rows) {}

  // Whether this block now holds the whole sums. Of a split product's blocks the last to arrive
  // does: it adds the parts in a fixed order, so the result does not depend on timing.
  __device__ bool join_splits() const {
    const int splits = static_cast<int>(gridDim.z);
    const int place = static_cast<int>(blockIdx.y * gridDim.x + blockIdx.x);
    const auto part = [&](int split, int token) {
      return row_of(product_.partials, (place * splits + split) * block_tokens_ + token,
                    block_rows_) +
             own_row_;
    };
    for (int token = first_token_; token < group_.count; token += token_step_) {
      *part(static_cast<int>(blockIdx.z), token) = sum(token);
    }
    __threadfence();
    __syncthreads();
    int& earlier = shared_memory<int>()[block_rows_];  // in the first token's spare room
    if (thread_index() == 0) {
      earlier = atomicAdd(&product_.arrivals[place], 1);
      __threadfence();
    }
    __syncthreads();
    if (earlier != splits - 1) {
      return false;
    }
    if (thread_index() == 0) {
      product_.arrivals[place] = 0;
    }
    for (int token = first_token_; token < group_.count; token += token_step_) {
      float total = 0;
      for (int split = 0; split < splits; ++split) {
        total += __ldcg(part(split, token));
      }
      sum(token) = total;
    }
    return true;
  }

  // A few tokens' loads come before their stores, so that their latencies overlap.
  __device__ void write() const {
    constexpr int batch = 4;
    const Destination& to = product_.destination;
    const int rows = product_.matrix.rows;
    const int row = static_cast<int>(blockIdx.y) * block_rows_ + own_row_;
    if (row >= rows) {
      return;
    }
    const float unit = product_.matrix.unit(group_.matrix, row);
    const float bias = to.bias ? to.bias[row] : 0;
    float* output = row_of(to.output, group_.first, rows) + row;
#pragma unroll 1
    for (int first = first_token_; first < group_.count; first += batch * token_step_) {
      float results[batch] = {};
      float earlier[batch] = {};
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (const int token = first + i * token_step_; token < group_.count) {
          results[i] = sum(token) * unit * product_.operand.units[group_.first + token] + bias;
          earlier[i] = to.finish == Finish::store ? 0 : output[token * rows];
        }
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (const int token = first + i * token_step_; token < group_.count) {
          output[token * rows] = to.finish == Finish::gate
                                     ? silu(earlier[i]) * results[i] * row_gate(token)
                                     : earlier[i] + results[i];
        }
      }
    }
  }

 private:
  __device__ float& sum(int token) const {
    return shared_memory<float>()[token * sums_stride(block_rows_) + own_row_];
  }

  __device__ float row_gate(int token) const {
    const float* gates = product_.destination.row_gate;
    return gates ? sigmoid(gates[group_.first + token]) : 1;
  }

  const Product& product_;
  RowGroup group_;
  int block_rows_;
  int block_tokens_;
  int own_row_;
  int first_token_;
  int token_step_;
};

// The oldest of the `stages − 1` groups in flight. The instruction takes only a constant.
__device__ void wait_for_oldest_stage(int stages) {
  if (stages == 2) {
    wait_for_copies<0>();
  } else if (stages == 3) {
    wait_for_copies<1>();
  } else {
    wait_for_copies<2>();
  }
}

template <Encoding E, int Strips, int Octets>
__global__ void __launch_bounds__(max_threads, 1)
    product_kernel(const __grid_constant__ Product product) {
  constexpr int tokens = Octets * octet_tokens;
  const int first = static_cast<int>(blockIdx.x) * tokens;
  const RowGroup group = product.groups
                             ? product.groups[blockIdx.x]
                             : RowGroup{0, first, min(tokens, product.operand.rows - first)};
  if (group.count == 0) {
    return;
  }
  ProductThread<E, Strips, Octets> thread(product, group);
  const int begin = static_cast<int>(product.matrix.strip_tiles * blockIdx.z / gridDim.z);
  const int end = static_cast<int>(product.matrix.strip_tiles * (blockIdx.z + 1) / gridDim.z);

  // Each turn refills the stage that the turn before has read, and reads the one after it.
  int refill = 0;
  for (int tile = begin - (product.stages - 1); tile < end; ++tile) {
    if (tile >= begin) {
      wait_for_oldest_stage(product.stages);
      __syncthreads();
    }
    if (const int ahead = tile + product.stages - 1; ahead < end) {
      thread.fetch(ahead, shared_memory<std::byte>() + refill * product.stage_bytes);
    }
    commit_copies();
    refill = refill + 1 == product.stages ? 0 : refill + 1;
    if (tile >= begin) {
      thread.accumulate(shared_memory<std::byte>() + refill * product.stage_bytes);
    }
  }
  __syncthreads();
  thread.hand_over();
  __syncthreads();
  const ResultWriter writer(product, group, block_warps() * Strips * strip_rows, tokens);
  if (gridDim.z == 1 || writer.join_splits()) {
    writer.write();
  }
}

int choose_shape(Encoding encoding, int rows) {
  int index = 0;
  while (index < last_shape(encoding) && block_shapes[index].tokens() < rows) {
    ++index;
  }
  return index;
}

using ProductKernel = void (*)(Product);

template <Encoding E, int Index = 0>
ProductKernel kernel_for(int shape) {
  if constexpr (Index < last_shape(E)) {
    if (shape != Index) {
      return kernel_for<E, Index + 1>(shape);
    }
  }
  return product_kernel<E, block_shapes[Index].strips, block_shapes[Index].octets>;
}

float* take_partials(Arena& scratch, int multiprocessors) {
  int sums = 0;
  for (const BlockShape& shape : block_shapes) {
    sums = std::max(sums, shape.blocks_per_multiprocessor * shape.tokens() * shape.rows());
  }
  return scratch.take<float>(multiprocessors * sums);
}

}  // namespace

int group_size(const TiledMatrix& matrix, int rows) {
  return block_shapes[choose_shape(matrix.format.encoding, rows)].tokens();
}

int arrival_counters(int multiprocessors) {
  const auto fullest = std::ranges::max(block_shapes, {}, &BlockShape::blocks_per_multiprocessor);
  return multiprocessors * fullest.blocks_per_multiprocessor;
}

void plan_product(Arena& scratch, int multiprocessors) {
  take_partials(scratch, multiprocessors);
}

void multiply(Workspace workspace, const Operand& operand, const TiledMatrix& matrix,
              const RowGroups& groups, const Destination& destination) {
  if (operand.rows == 0) {
    return;
  }
  const Encoding encoding = matrix.format.encoding;
  const int index = choose_shape(encoding, groups.groups ? groups.size : operand.rows);
  BlockShape shape = block_shapes[index];
  const auto stage_bytes = [&] {
    return shape.tokens() * token_bytes(encoding) +
           shape.warps * shape.strips * matrix.format.bytes;
  };
  while (2 * stage_bytes() > max_shared_bytes) {
    shape.warps /= 2;
  }
  const int stages = std::min(shape.stages, max_shared_bytes / stage_bytes());
  const int sums_bytes = shape.tokens() * sums_stride(shape.rows()) * int{sizeof(float)};

  const int token_blocks = groups.groups ? groups.count : divide_up(operand.rows, shape.tokens());
  const int strip_blocks = divide_up(matrix.rows, shape.rows());
  const int wanted = workspace.stream.multiprocessors() * shape.blocks_per_multiprocessor;
  const int splits = std::max(
      1, std::min(wanted / (token_blocks * strip_blocks), matrix.strip_tiles / min_split_tiles));

  const Product product{
      .matrix = matrix,
      .operand = operand,
      .groups = groups.groups,
      .destination = destination,
      .stages = stages,
      .stage_bytes = stage_bytes(),
      .partials = take_partials(workspace.scratch, workspace.stream.multiprocessors()),
      .arrivals = workspace.arrivals};
  with_encoding(encoding, [&](auto constant) {
    launch(workspace.stream, kernel_for<decltype(constant)::value>(index),
           dim3(token_blocks, strip_blocks, splits), shape.warps * warp_lanes,
           std::max(stages * stage_bytes(), sums_bytes), product);
  });
}

}  // namespace headgate::engine::cuda
