// After the convolution, a sequence with a few new tokens takes the fused step, token by token. A
// longer one goes 32 tokens at a time. With G the running sum of log decays in a chunk, S the state
// before it, and a token in each row of K, Q and V, the recurrence unrolls to
//
//   U = (I + A)⁻¹ diag(β) (V − diag(e^G) K S)    A[i][j] = β[i] e^(G[i] − G[j]) k[i]·k[j], j < i
//   O = diag(e^G) Q S + M U                      M[i][j] = e^(G[i] − G[j]) q[i]·k[j], j ≤ i
//   S ← e^G[last] S + Kᵀ diag(e^(G[last] − G)) U
//
// What does not involve S is worked out for all chunks at once, and then S passes through them.
#include "engines/common/cuda/delta_net.h"
#include "engines/common/cuda/kernel.cuh"

namespace headgate::engine::cuda {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / warp_lanes;

// Sequences with at most this many new tokens take the fused step.
constexpr int stepped_tokens = 4;
constexpr int chunk_tokens = warp_lanes;
constexpr int warp_tokens = chunk_tokens / warps;
// No fewer than the past inputs, so that only a sequence's first stretch reads them.
constexpr int convolved_tokens = 8;

// Tokens past a sequence's end have β = 0 and no decay.
struct Chunk {
  float solve[chunk_tokens][chunk_tokens];   // (I + A)⁻¹ diag(β)
  float attend[chunk_tokens][chunk_tokens];  // M
  float since_start[chunk_tokens];           // e^G
  float until_end[chunk_tokens];             // e^(G[last] − G)
};

struct Job {
  DeltaNet operation;
  Step step;
  float* mixed;   // [tokens][channels]: convolved, with queries and keys normalised
  Chunk* chunks;  // [stretches of chunk_tokens][value heads]
  int channels;
  int state_floats;

  __device__ const DeltaNetShape& shape() const { return operation.shape; }

  __device__ const float* query(int token, int head) const {
    const int key_head = shape().interleaved ? head % shape().key_heads
                                             : head / (shape().value_heads / shape().key_heads);
    return row_of(mixed, token, channels) + key_head * shape().key_size;
  }
  __device__ const float* key(int token, int head) const {
    return query(token, head) + shape().key_heads * shape().key_size;
  }
  __device__ const float* value(int token, int head) const {
    return row_of(mixed, token + 1, channels) - (shape().value_heads - head) * shape().value_size;
  }
  __device__ float* output(int token, int head) const {
    return row_of(operation.output, token * shape().value_heads + head, shape().value_size);
  }
  // The head after the last is where the past inputs start.
  __device__ float* state(const Sequence& sequence, int head) const {
    return row_of(operation.states, sequence.state_slot, state_floats) +
           head * shape().key_size * shape().value_size;
  }

  __device__ float beta(int token, int head) const {
    return sigmoid(operation.b[token * shape().value_heads + head]);
  }
  __device__ float log_decay(int token, int head) const {
    const float x = operation.a[token * shape().value_heads + head] + operation.time_bias[head];
    return operation.decay[head] * (max(x, 0.0F) + log1pf(expf(-fabsf(x))));
  }

  // Norms and gates one number of a head's output.
  __device__ void finish(int token, int head, int i, float value, float squares) const {
    const int size = shape().value_size;
    const float z = row_of(operation.z, token * shape().value_heads + head, size)[i];
    output(token, head)[i] =
        value * inverse_rms(squares, size, operation.epsilon) * operation.norm[i] * silu(z);
  }
};

__device__ float4 load4(const float* from) {
  return *reinterpret_cast<const float4*>(from);
}

__device__ void store4(float* to, float4 value) {
  *reinterpret_cast<float4*>(to) = value;
}

__device__ float4 scaled(float4 a, float scale) {
  return {a.x * scale, a.y * scale, a.z * scale, a.w * scale};
}

// sum + a × scale
__device__ float4 add_scaled(float4 sum, float4 a, float scale) {
  return {sum.x + a.x * scale, sum.y + a.y * scale, sum.z + a.z * scale, sum.w + a.w * scale};
}

__device__ float dot(float4 a, float4 b) {
  return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

// A warp for each stretch of tokens and each query, key or value head.
__global__ void convolve_kernel(const __grid_constant__ Job job) {
  const DeltaNetShape& shape = job.shape();
  const Stretch stretch = job.step.stretch(static_cast<int>(blockIdx.x), convolved_tokens);
  const Sequence& sequence = stretch.sequence;
  const int head = static_cast<int>(blockIdx.y) * warps + warp_index();
  const int value_head = head - 2 * shape.key_heads;
  if (stretch.count <= 0 || value_head >= shape.value_heads) {
    return;
  }
  const int size = value_head < 0 ? shape.key_size : shape.value_size;
  const int begin =
      value_head < 0 ? head * size : 2 * shape.key_heads * shape.key_size + value_head * size;
  const int past = shape.taps - 1;
  float* history = job.state(sequence, shape.value_heads);
  // `token` counts from the sequence's first new one.
  const auto input = [&](int token, int channel) {
    if (token >= 0) {
      return row_of(job.operation.qkv, sequence.first_token + token, job.channels)[channel];
    }
    return sequence.position == 0 ? 0 : history[(past + token) * job.channels + channel];
  };

  for (int token = stretch.first; token < stretch.first + stretch.count; ++token) {
    float* mixed = row_of(job.mixed, sequence.first_token + token, job.channels);
    float squares = 0;
    for (int channel = begin + lane_index(); channel < begin + size; channel += warp_lanes) {
      float sum = 0;
      for (int tap = 0; tap < shape.taps; ++tap) {
        sum += job.operation.convolution[channel * shape.taps + tap] *
               input(token - past + tap, channel);
      }
      const float activated = silu(sum);
      mixed[channel] = activated;
      squares += activated * activated;
    }
    if (value_head < 0) {
      const float length = sqrtf(warp_reduce(squares, Sum()) + 1e-6F);
      const float scale =
          1 / (head < shape.key_heads ? length * sqrtf(static_cast<float>(size)) : length);
      for (int channel = begin + lane_index(); channel < begin + size; channel += warp_lanes) {
        mixed[channel] *= scale;
      }
    }
  }
  for (int age = 0; stretch.first == 0 && age < past; ++age) {
    for (int channel = begin + lane_index(); channel < begin + size; channel += warp_lanes) {
      history[age * job.channels + channel] = input(sequence.count - past + age, channel);
    }
  }
}

struct alignas(16) StepShared {
  float keyed[4 * threads];    // [slices][value_size]: parts of Sᵀk
  float queried[4 * threads];  // parts of Sᵀq
  float update[threads];       // [value_size]: β (v − Sᵀk)
  float slots[warps];
};

// A block for each sequence and value head. A thread has four columns of a slice of the state's
// rows. The new state's Sᵀq follows from the old one's, so one pass reads both and a second writes.
__global__ void step_kernel(const __grid_constant__ Job job) {
  const Sequence sequence = job.step.sequences[blockIdx.x];
  if (sequence.count > stepped_tokens) {
    return;
  }
  StepShared& shared = *shared_memory<StepShared>();
  const int head = static_cast<int>(blockIdx.y);
  const int rows = job.shape().key_size;
  const int size = job.shape().value_size;
  const int i = thread_index();
  const int slices = 4 * threads / size;
  const int first_row = 4 * i / size < slices ? 4 * i / size : rows;
  float* state = job.state(sequence, head) + 4 * i % size;

  for (int token = sequence.first_token; token < sequence.first_token + sequence.count; ++token) {
    const bool fresh = sequence.position == 0 && token == sequence.first_token;
    const auto old = [&](int row) { return fresh ? float4{} : load4(state + row * size); };
    const float* key = job.key(token, head);
    const float* query = job.query(token, head);
    float4 keyed{};
    float4 queried{};
    for (int row = first_row; row < rows; row += slices) {
      const float4 held = old(row);
      keyed = add_scaled(keyed, held, key[row]);
      queried = add_scaled(queried, held, query[row]);
    }
    store4(&shared.keyed[4 * i], keyed);
    store4(&shared.queried[4 * i], queried);
    const float overlap = block_reduce(i < rows ? key[i] * query[i] : 0, Sum(), shared.slots);

    const float decay = expf(job.log_decay(token, head));
    float output = 0;
    if (i < size) {
      float recalled = 0;
      for (int slice = 0; slice < slices; ++slice) {
        recalled += shared.keyed[slice * size + i];
        output += shared.queried[slice * size + i];
      }
      shared.update[i] = job.beta(token, head) * (job.value(token, head)[i] - decay * recalled);
      output = decay * output + overlap * shared.update[i];
    }
    const float squares = block_reduce(output * output, Sum(), shared.slots);
    if (i < size) {
      job.finish(token, head, i, output, squares);
    }
    const float4 update = load4(&shared.update[4 * i % size]);
    for (int row = first_row; row < rows; row += slices) {
      store4(state + row * size, add_scaled(scaled(old(row), decay), update, key[row]));
    }
  }
}

struct alignas(16) ChunkShared {
  float keys[chunk_tokens][256 + 4];           // the spare 4 put neighbours in different banks
  float coupling[chunk_tokens][chunk_tokens];  // A
  float solve[chunk_tokens][chunk_tokens];
  float log_decays[chunk_tokens];
  float betas[chunk_tokens];
};

// One warp, by forward substitution, each lane down its own column.
__device__ void solve_chunk(ChunkShared& shared, Chunk& chunk) {
  const int j = lane_index();
  for (int i = 0; i < chunk_tokens; ++i) {
    float entry = i == j ? shared.betas[j] : 0;
    for (int above = 0; above < i; ++above) {
      entry -= shared.coupling[i][above] * shared.solve[above][j];
    }
    shared.solve[i][j] = entry;
    chunk.solve[i][j] = entry;
  }
}

// A block for each chunk and value head. A lane is a column j, and a warp has four rows i.
__global__ void chunk_kernel(const __grid_constant__ Job job) {
  const Stretch stretch = job.step.stretch(static_cast<int>(blockIdx.x), chunk_tokens);
  if (stretch.count <= 0 || stretch.sequence.count <= stepped_tokens) {
    return;
  }
  ChunkShared& shared = *shared_memory<ChunkShared>();
  const int head = static_cast<int>(blockIdx.y);
  Chunk& chunk = job.chunks[blockIdx.x * gridDim.y + head];
  const int size = job.shape().key_size;
  const int j = lane_index();
  const auto token = [&](int i) {
    return stretch.sequence.first_token + stretch.first + min(i, stretch.count - 1);
  };
  for (int i = warp_index(); i < chunk_tokens; i += warps) {
    for (int d = j; d < size; d += warp_lanes) {
      shared.keys[i][d] = job.key(token(i), head)[d];
    }
  }
  if (warp_index() == 0) {
    shared.log_decays[j] = j < stretch.count ? job.log_decay(token(j), head) : 0;
    shared.betas[j] = j < stretch.count ? job.beta(token(j), head) : 0;
  }
  __syncthreads();

  // e^(G[last] − G[first − 1]). Summing afresh avoids the difference of two large sums.
  const auto decay_over = [&](int first, int last) {
    float sum = 0;
    for (int i = first; i <= last; ++i) {
      sum += shared.log_decays[i];
    }
    return expf(sum);
  };
  for (int i = warp_index(); i < chunk_tokens; i += warps) {
    const float* query = job.query(token(i), head);
    float keyed = 0;
    float queried = 0;
    for (int d = 0; d < size; d += 4) {
      const float4 key = load4(&shared.keys[j][d]);
      keyed += dot(load4(&shared.keys[i][d]), key);
      queried += dot(load4(query + d), key);
    }
    const float decay = decay_over(j + 1, i);
    shared.coupling[i][j] = shared.betas[i] * decay * keyed;
    chunk.attend[i][j] = j <= i ? decay * queried : 0;
  }
  __syncthreads();

  if (warp_index() == 0) {
    solve_chunk(shared, chunk);
  } else if (warp_index() == 1) {
    chunk.since_start[j] = decay_over(0, j);
    chunk.until_end[j] = decay_over(j + 1, chunk_tokens - 1);
  }
}

// The state's columns do not interact, so a block takes 32 of them, one for each lane.
struct ScanShared {
  float state[256][warp_lanes];
  float residuals[chunk_tokens][warp_lanes];  // V − diag(e^G) K S
  float updates[chunk_tokens][warp_lanes];    // U
};

// Σ row[i] × matrix[i][lane], for four consecutive i.
__device__ float dot_column(const float* row, const float (*matrix)[warp_lanes], int i) {
  const int lane = lane_index();
  return dot(load4(row + i),
             {matrix[i][lane], matrix[i + 1][lane], matrix[i + 2][lane], matrix[i + 3][lane]});
}

// The same over a whole row of a chunk's matrix.
__device__ float apply_row(const float* row, const float (*matrix)[warp_lanes]) {
  float sum = 0;
  for (int i = 0; i < chunk_tokens; i += 4) {
    sum += dot_column(row, matrix, i);
  }
  return sum;
}

// Writes the outputs of `count` tokens from `first`, not yet normed, and leaves U in shared memory.
__device__ void scan_outputs(const Job& job, const Chunk& chunk, int first, int count, int head,
                             int column) {
  ScanShared& shared = *shared_memory<ScanShared>();
  const int first_row = warp_index() * warp_tokens;
  const auto token = [&](int r) { return first + min(first_row + r, count - 1); };
  float keyed[warp_tokens] = {};
  float queried[warp_tokens] = {};
  for (int d = 0; d < job.shape().key_size; d += 4) {
#pragma unroll
    for (int r = 0; r < warp_tokens; ++r) {
      keyed[r] += dot_column(job.key(token(r), head), shared.state, d);
      queried[r] += dot_column(job.query(token(r), head), shared.state, d);
    }
  }
#pragma unroll
  for (int r = 0; r < warp_tokens; ++r) {
    shared.residuals[first_row + r][lane_index()] =
        job.value(token(r), head)[column] - chunk.since_start[first_row + r] * keyed[r];
  }
  __syncthreads();
  for (int i = first_row; i < first_row + warp_tokens; ++i) {
    shared.updates[i][lane_index()] = apply_row(chunk.solve[i], shared.residuals);
  }
  __syncthreads();
#pragma unroll
  for (int r = 0; r < warp_tokens; ++r) {
    if (const int i = first_row + r; i < count) {
      job.output(first + i, head)[column] =
          chunk.since_start[i] * queried[r] + apply_row(chunk.attend[i], shared.updates);
    }
  }
}

// A block for each sequence, value head and 32 columns, which goes through the chunks in order.
__global__ void scan_kernel(const __grid_constant__ Job job) {
  const Sequence sequence = job.step.sequences[blockIdx.x];
  if (sequence.count <= stepped_tokens) {
    return;
  }
  ScanShared& shared = *shared_memory<ScanShared>();
  const int head = static_cast<int>(blockIdx.y);
  const int lane = lane_index();
  const int column = static_cast<int>(blockIdx.z) * warp_lanes + lane;
  const int rows = job.shape().key_size;
  const int size = job.shape().value_size;
  float* state = job.state(sequence, head) + column;
  for (int row = warp_index(); row < rows; row += warps) {
    shared.state[row][lane] = sequence.position == 0 ? 0 : state[row * size];
  }
  __syncthreads();

  const int first_chunk = job.step.first_stretch(static_cast<int>(blockIdx.x), chunk_tokens);
  for (int done = 0; done < sequence.count; done += chunk_tokens) {
    const Chunk& chunk = job.chunks[(first_chunk + done / chunk_tokens) * gridDim.y + head];
    const int first = sequence.first_token + done;
    const int count = min(sequence.count - done, int{chunk_tokens});
    scan_outputs(job, chunk, first, count, head, column);
    for (int row = 4 * warp_index(); row < rows; row += 4 * warps) {
      float4 gained{};
      for (int i = 0; i < count; ++i) {
        gained = add_scaled(gained, load4(job.key(first + i, head) + row),
                            chunk.until_end[i] * shared.updates[i][lane]);
      }
      const float gains[] = {gained.x, gained.y, gained.z, gained.w};
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        float& entry = shared.state[row + r][lane];
        entry = entry * chunk.since_start[chunk_tokens - 1] + gains[r];
      }
    }
    __syncthreads();
  }
  for (int row = warp_index(); row < rows; row += warps) {
    state[row * size] = shared.state[row][lane];
  }
}

// A warp for each token and value head that the scan wrote.
__global__ void finish_kernel(const __grid_constant__ Job job) {
  const int token = static_cast<int>(blockIdx.x);
  const int head = static_cast<int>(blockIdx.y) * warps + warp_index();
  if (head >= job.shape().value_heads ||
      job.step.sequences[job.step.owners[token]].count <= stepped_tokens) {
    return;
  }
  const float* output = job.output(token, head);
  float squares = 0;
  for (int i = lane_index(); i < job.shape().value_size; i += warp_lanes) {
    squares += output[i] * output[i];
  }
  squares = warp_reduce(squares, Sum());
  for (int i = lane_index(); i < job.shape().value_size; i += warp_lanes) {
    job.finish(token, head, i, output[i], squares);
  }
}

Job take_job(Arena& scratch, const Step& step, const DeltaNet& operation) {
  const DeltaNetShape& shape = operation.shape;
  return {
      .operation = operation,
      .step = step,
      .mixed = scratch.take<float>(static_cast<std::size_t>(step.token_count) * shape.channels()),
      .chunks = scratch.take<Chunk>(step.stretches(chunk_tokens) * shape.value_heads),
      .channels = shape.channels(),
      .state_floats = shape.state_floats()};
}

}  // namespace

void plan_delta_net(Arena& scratch, const StepLimits& limits) {
  take_job(scratch, {.sequence_count = limits.sequences, .token_count = limits.tokens},
           {.shape = limits.delta_net});
}

void run_delta_net(Workspace workspace, const Step& step, const DeltaNet& operation) {
  const DeltaNetShape& shape = operation.shape;
  const Stream& stream = workspace.stream;
  const Job job = take_job(workspace.scratch, step, operation);
  const int heads = shape.value_heads;
  launch(stream, convolve_kernel,
         dim3(step.stretches(convolved_tokens), divide_up(2 * shape.key_heads + heads, warps)),
         threads, 0, job);
  if (step.shortest <= stepped_tokens) {
    launch(stream, step_kernel, dim3(step.sequence_count, heads), threads, sizeof(StepShared), job);
  }
  if (step.longest > stepped_tokens) {
    launch(stream, chunk_kernel, dim3(step.stretches(chunk_tokens), heads), threads,
           sizeof(ChunkShared), job);
    launch(stream, scan_kernel, dim3(step.sequence_count, heads, shape.value_size / warp_lanes),
           threads, sizeof(ScanShared), job);
    launch(stream, finish_kernel, dim3(step.token_count, divide_up(heads, warps)), threads, 0, job);
  }
}

}  // namespace headgate::engine::cuda
