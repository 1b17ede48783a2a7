// top_k and top_p each keep the logits from some threshold up. A radix search finds it, eight bits
// a pass. The draw is then one more pass: the largest log-probability plus noise.
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "engines/common/cuda/kernel.cuh"
#include "engines/common/cuda/sampling.h"
#include "engines/common/sampling/noise.h"

namespace headgate::engine::cuda {
namespace {

constexpr int threads = 512;
constexpr int digits = 256;

// The mailbox holds this many adjustments for each row, and one row's worst case besides. Rows that
// need more go in several launches.
constexpr int typical_adjustments = 1024;

// Probabilities are summed as integers, in 2⁻⁴⁰ of the largest, so their order does not matter.
using Weight = unsigned long long;
constexpr float largest_weight = 0x1p40F;
constexpr float weightless_log_p = -27.7F;

struct Request {
  float temperature;
  int top_k;
  float top_p;
  float min_p;
  std::uint64_t noise_key;
  int top_logprobs;
  int first_adjustment;
  int adjustment_count;
};

struct Message {
  Request* requests;
  Adjustment* adjustments;
};

struct Shared {
  Weight histogram[digits][warp_lanes];  // a column for each lane, so that a warp never contends
  Weight totals[digits];
  Rank ranks[threads / warp_lanes];
  float sums[threads / warp_lanes];
};

struct Row {
  float* logits;
  int count;

  __device__ static Shared& shared() { return *shared_memory<Shared>(); }

  __device__ Rank own_best(Rank bound = above_all_ranks) const {
    return best_below(bound, logits, thread_index(), threads, count);
  }

  __device__ static Rank best_of(Rank own) { return block_reduce(own, Max(), shared().ranks); }

  template <class Term>
  __device__ float sum(const Term& term) const {
    float own = 0;
    for (int token = thread_index(); token < count; token += threads) {
      own += term(logits[token]);
    }
    return block_reduce(own, Sum(), shared().sums);
  }

  // Fills `totals` with the weight of each value of the digit at `shift`, among the keys whose
  // higher digits are those of `prefix`.
  template <class Weigh>
  __device__ void tally(const Weigh& weigh, std::uint32_t prefix, int shift) const {
    for (int digit = warp_index(); digit < digits; digit += block_warps()) {
      shared().histogram[digit][lane_index()] = 0;
    }
    __syncthreads();
    for (int token = thread_index(); token < count; token += threads) {
      const std::uint32_t key = order_key(logits[token]);
      if ((key ^ prefix) >> shift < digits) {
        if (const Weight weight = weigh(logits[token]); weight > 0) {
          atomicAdd(&shared().histogram[(key >> shift) % digits][lane_index()], weight);
        }
      }
    }
    __syncthreads();
    if (const int digit = thread_index(); digit < digits) {
      Weight total = 0;
      for (int column = 0; column < warp_lanes; ++column) {
        total += shared().histogram[digit][(column + digit) % warp_lanes];
      }
      shared().totals[digit] = total;
    }
    __syncthreads();
  }

  // The largest key at and above which logits weigh target(their whole weight), or 0 if none does.
  template <class Weigh, class Target>
  __device__ std::uint32_t threshold(const Weigh& weigh, const Target& target) const {
    std::uint32_t key = 0;
    Weight missing = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
      tally(weigh, key, shift);
      if (shift == 24) {
        for (const Weight total : shared().totals) {
          missing += total;
        }
        missing = target(missing);
      }
      std::uint32_t digit = digits - 1;
      for (; digit > 0 && shared().totals[digit] < missing; --digit) {
        missing -= shared().totals[digit];
      }
      key |= digit << shift;
    }
    return key;
  }
};

// Lists the likeliest tokens, and returns the log of the softmax's divisor. A thread keeps the best
// of its own tokens, and looks again only once that one is listed.
__device__ float list_logprobs(const Row& row, int wanted, Drawn& drawn) {
  Rank own = row.own_best();
  const float largest = row.logits[index_of(Row::best_of(own))];
  const float log_total =
      largest + logf(row.sum([&](float logit) { return expf(logit - largest); }));
  for (int place = 0; place < wanted && place < row.count; ++place) {
    if (Row::best_of(own) == own) {
      drawn.top[place] = {index_of(own), row.logits[index_of(own)] - log_total};
      own = row.own_best(own);
    }
  }
  return log_total;
}

__device__ Token choose(const Row& row, const Request& request) {
  const Token likeliest = index_of(Row::best_of(row.own_best()));
  if (request.temperature == 0) {
    return likeliest;
  }
  const float largest = row.logits[likeliest];
  const auto log_p = [&](float logit) { return (logit - largest) / request.temperature; };

  // A weightless token cannot be drawn, so it does not matter whether top_k keeps it.
  static_assert(weightless_log_p < -noise_range);
  std::uint32_t lowest = 0;
  if (request.top_k > 0 && request.top_k < row.count) {
    lowest = row.threshold([&](float logit) { return Weight{log_p(logit) > weightless_log_p}; },
                           [&](Weight) { return static_cast<Weight>(request.top_k); });
  }
  if (request.top_p < 1) {
    lowest = row.threshold(
        [&](float logit) {
          const bool kept = order_key(logit) >= lowest && log_p(logit) > weightless_log_p;
          return kept ? static_cast<Weight>(expf(log_p(logit)) * largest_weight) : 0;
        },
        [&](Weight total) {
          return static_cast<Weight>(ceil(request.top_p * static_cast<double>(total)));
        });
  }

  const float lowest_log_p = max(logf(request.min_p), -noise_range);
  Rank best = 0;
  for (int token = thread_index(); token < row.count; token += threads) {
    const float logit = row.logits[token];
    if (order_key(logit) >= lowest && log_p(logit) >= lowest_log_p) {
      const float noise = -logf(-logf(uniform_noise(request.noise_key, token)));
      best = max(best, rank_of(log_p(logit) + noise, token));
    }
  }
  best = Row::best_of(best);
  return best == 0 ? likeliest : index_of(best);  // none is left if a bias made one infinite
}

// `originals` is a float for each adjustment.
__global__ void __launch_bounds__(threads, 1)
    sample_kernel(float* logits, int width, int token_count, Message message, float* originals,
                  Drawn* results) {
  const Row row{row_of(logits, blockIdx.x, width), token_count};
  const Request request = message.requests[blockIdx.x];
  Drawn& drawn = results[blockIdx.x];
  const bool leader = thread_index() == 0;
  if (leader) {
    drawn = {.token = -1};
  }
  if (row.sum([](float logit) { return fabsf(logit) < INFINITY ? 0.0F : 1.0F; }) > 0) {
    return;
  }
  float log_total = 0;
  if (request.top_logprobs >= 0) {
    log_total = list_logprobs(row, request.top_logprobs, drawn);
    __syncthreads();
  }

  const int first = request.first_adjustment + thread_index();
  const int end = request.first_adjustment + request.adjustment_count;
  for (int i = first; i < end; i += threads) {
    const Adjustment adjustment = message.adjustments[i];
    float& logit = row.logits[adjustment.token];
    originals[i] = logit;
    // The intrinsic is never fused with the addition, so equal logits stay equal on every device.
    logit = (logit > 0 ? logit / adjustment.penalty : __fmul_rn(logit, adjustment.penalty)) +
            adjustment.bias;
  }
  __syncthreads();
  const Token token = choose(row, request);

  for (int i = first; i < end; i += threads) {
    row.logits[message.adjustments[i].token] = originals[i];
  }
  __syncthreads();
  if (leader) {
    drawn.token = token;
    drawn.logprob = request.top_logprobs >= 0 ? row.logits[token] - log_total : 0;
  }
}

int adjustment_capacity(const StepLimits& limits) {
  return limits.vocabulary + limits.outputs * std::min(limits.vocabulary, typical_adjustments);
}

Message take_message(Arena& arena, const StepLimits& limits) {
  return {arena.take<Request>(limits.outputs), arena.take<Adjustment>(adjustment_capacity(limits))};
}

std::pair<float*, Drawn*> take_originals_and_results(Arena& scratch, const StepLimits& limits) {
  return {scratch.take<float>(adjustment_capacity(limits)), scratch.take<Drawn>(limits.outputs)};
}

// Sends as many of the first draws as fit, and says how many.
int send_draws(Mailbox& mailbox, const StepLimits& limits, std::span<const Draw> draws) {
  Arena image = mailbox.compose();
  const Message message = take_message(image, limits);
  int sent = 0;
  int adjustments = 0;
  for (const Draw& draw : draws) {
    const int count = static_cast<int>(draw.adjustments.size());
    if (adjustments + count > adjustment_capacity(limits)) {
      break;
    }
    message.requests[sent++] = {
        .temperature = draw.temperature,
        .top_k = draw.top_k,
        .top_p = draw.top_p,
        .min_p = draw.min_p,
        .noise_key = noise_key(draw.seed, draw.position),
        .top_logprobs = std::min(draw.top_logprobs, protocol::max_top_logprobs),
        .first_adjustment = adjustments,
        .adjustment_count = count};
    std::ranges::copy(draw.adjustments, message.adjustments + adjustments);
    adjustments += count;
  }
  if (sent == 0) {
    throw std::length_error("a draw has more adjustments than the vocabulary has tokens");
  }
  mailbox.send(message.adjustments + adjustments);
  return sent;
}

}  // namespace

std::size_t Sampler::bytes(const StepLimits& limits) {
  Arena measure;
  take_message(measure, limits);
  return measure.used();
}

void Sampler::plan(Arena& scratch, const StepLimits& limits) {
  take_originals_and_results(scratch, limits);
}

Sampler::Sampler(const Stream& stream, const StepLimits& limits)
    : limits_(limits), mailbox_(stream, bytes(limits)) {}

void Sampler::sample(Workspace workspace, const Sample& operation) {
  const std::size_t count = operation.draws.size();
  if (std::ssize(operation.draws) > limits_.outputs) {
    throw std::length_error("more rows are sampled than the CUDA device reserved");
  }
  const auto [originals, results] = take_originals_and_results(workspace.scratch, limits_);
  Arena device = mailbox_.device();
  const Message message = take_message(device, limits_);
  for (std::size_t done = 0; done < count;) {
    const int sent = send_draws(mailbox_, limits_, operation.draws.subspan(done));
    launch(workspace.stream, sample_kernel, dim3(sent), threads, sizeof(Shared),
           operation.logits + done * operation.width, operation.width, operation.token_count,
           message, originals, results + done);
    done += sent;
  }
  workspace.stream.download(std::as_writable_bytes(operation.results.first(count)), results);
}

}  // namespace headgate::engine::cuda
