#include "engines/common/device/checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "engines/common/device/reference.h"
#include "engines/common/model/random.h"
#include "engines/common/sampling/noise.h"

namespace headgate::engine {
namespace {

// A device may round activations to 8 bits for integer weights, and to 16 for other narrow ones.
float product_tolerance(const Layout& layout) {
  switch (layout.codes) {
    case Codes::f32:
      return 2e-4F;
    case Codes::integer:
    case Codes::table:
      return 0.04F;
    default:
      return 0.015F;
  }
}

// Puts random data on a device, the same for each device, and gathers the results.
class Rig {
 public:
  Rig(Device& device, const StepLimits& limits) : device_(device) { device.reserve(limits); }

  float* values(std::span<const float> data) {
    return floats(buffers_.emplace_back(upload(device_, data)));
  }

  float* random(std::size_t count, float low = -1.7F, float high = 1.7F) {
    return values(random_floats(count, ++seed_, low, high));
  }

  float* norm(int size) { return random(size, 0.5F, 1.5F); }

  float* output(std::size_t count) {
    constexpr std::size_t guard = 16;
    outputs_.emplace_back(random(count + guard, -0.3F, 0.3F), count + guard);
    return outputs_.back().data();
  }

  const Matrix* matrix(const MatrixShape& shape, bool reorder_input = false, int count = 1) {
    std::vector<RandomMatrix> sources;
    std::vector<const WeightSource*> stack;
    sources.reserve(count);
    stack.reserve(count);
    for (int index = 0; index < count; ++index) {
      stack.push_back(&sources.emplace_back(shape, ++seed_, reorder_input));
    }
    return matrices_.emplace_back(device_.load(stack)).get();
  }

  std::vector<float> results() {
    std::vector<float> all;
    for (const std::span<float> output : outputs_) {
      const auto part = download(device_, output.data(), output.size());
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }

 private:
  Device& device_;
  std::uint64_t seed_ = 0;
  std::vector<Buffer> buffers_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
  std::vector<std::span<float>> outputs_;  // in device memory
};

StepLimits limits_of(const ProductCase& product, const ExpertsShape& experts = {}) {
  const int widest = std::max(product.shape.rows, product.shape.columns);
  return {.tokens = product.tokens,
          .sequences = 1,
          .outputs = product.tokens,
          .context = product.tokens,
          .columns = widest,
          .rows = widest,
          .vocabulary = product.shape.rows,
          .experts = experts};
}

std::string name_of(std::string_view operation, const ProductCase& product) {
  return fmt::format("{} of {} tokens by {}x{} {}{}", operation, product.tokens, product.shape.rows,
                     product.shape.columns, describe(product.shape.layout),
                     product.reorder_input ? ", reordered" : "");
}

// Walks through Steps, with each sequence's pages and slot in shuffled places.
class Walk {
 public:
  Walk(Steps steps, int past) : steps_(std::move(steps)), past_(past) {
    limits.sequences = static_cast<int>(steps_.front().size());
    limits.context = past;
    for (const auto& counts : steps_) {
      limits.tokens = std::max(limits.tokens, std::accumulate(counts.begin(), counts.end(), 0));
      limits.context += std::ranges::max(counts);
    }
    pages.resize(limits.sequences * pages_for(limits.context));
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, std::mt19937(1));
  }

  void run(Device& device, const std::function<void(int tokens)>& operation) const {
    std::vector<int> positions(limits.sequences);
    positions.back() = past_;
    for (const auto& counts : steps_) {
      std::vector<SequenceStep> sequences;
      std::vector<Token> tokens;
      for (int index = 0; index < limits.sequences; ++index) {
        const int end = positions[index] + counts[index];
        const auto own =
            std::span(pages).subspan(index * pages_for(limits.context), pages_for(end));
        if (counts[index] > 0) {
          sequences.push_back({counts[index], positions[index], own, limits.sequences - 1 - index});
        }
        positions[index] = end;
        tokens.resize(tokens.size() + counts[index]);
      }
      device.begin_step({tokens, sequences, {}});
      operation(static_cast<int>(tokens.size()));
    }
  }

  StepLimits limits;
  std::vector<std::int32_t> pages;

 private:
  Steps steps_;
  int past_;
};

// Any two tokens come out far apart.
float scatter(Token token) {
  return 20 * uniform_noise(1, token);
}

std::vector<Draw> draw_table(int rounds, std::span<const Adjustment> adjustments) {
  const std::vector<Draw> settings = {
      {.temperature = 0},
      {.temperature = 0, .top_logprobs = protocol::max_top_logprobs, .adjustments = adjustments},
      {.temperature = 1},
      {.temperature = 2, .top_logprobs = 0},
      {.temperature = 2, .top_k = 1},
      {.temperature = 3, .top_k = 5, .top_logprobs = 3},
      {.temperature = 9, .top_k = 1 << 30},
      {.temperature = 1.5F, .top_p = 0.3F},
      {.temperature = 1, .top_p = 1e-6F},
      {.temperature = 4, .top_k = 40, .top_p = 0.5F},
      {.temperature = 2, .min_p = 0.5F},
      {.temperature = 1e-5F},
      {.temperature = 0.7F,
       .top_k = 200,
       .top_p = 0.95F,
       .min_p = 0.02F,
       .top_logprobs = 1,
       .adjustments = adjustments},
  };
  std::vector<Draw> draws;
  for (int round = 0; round < rounds; ++round) {
    for (Draw draw : settings) {
      draw.seed = mix_bits(draws.size());
      draw.position = round * 1000;
      draws.push_back(draw);
    }
  }
  return draws;
}

}  // namespace

std::string describe(const Layout& layout) {
  constexpr std::array codes = {"F32", "F16", "BF16", "FP8", "integer", "table"};
  constexpr std::array scales = {"", "F32", "F16", "BF16", "FP8", "two-level"};
  constexpr std::array offsets = {"", " and zero points", " and minimums"};
  const char* name = codes[static_cast<int>(layout.codes)];
  if (layout.plain()) {
    return name;
  }
  return fmt::format("{}-bit {} in groups of {} with {} scales{}", layout.bits, name, layout.group,
                     scales[static_cast<int>(layout.scales)],
                     offsets[static_cast<int>(layout.offsets)]);
}

float measure_error(const Check& check, Device& device) {
  const std::vector<float> expected = check.run(*open_reference_device());
  const std::vector<float> got = check.run(device);
  const double squares =
      std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0);
  const double rms = std::sqrt(squares / expected.size());
  constexpr float infinite = std::numeric_limits<float>::infinity();
  if (got.size() != expected.size()) {
    return infinite;
  }
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double error = std::abs(got[i] - expected[i]) / (std::abs(expected[i]) + rms);
    if (!std::isfinite(error)) {
      return infinite;
    }
    worst = std::max(worst, error);
  }
  return static_cast<float>(worst);
}

Check embed_check(const MatrixShape& shape) {
  const ProductCase product{shape, 5};
  const auto run = [=](Device& device) {
    Rig rig(device, limits_of(product));
    const std::array<Token, 5> tokens = {shape.rows - 1, 0, shape.rows / 2, shape.rows / 3, 0};
    const std::array<std::int32_t, 2> output_rows = {0, 3};
    const std::array<std::int32_t, 1> pages = {0};
    const std::array sequences = {SequenceStep{.count = product.tokens, .pages = pages}};
    const Matrix* table = rig.matrix(shape);
    float* rows = rig.output(tokens.size() * shape.columns);
    float* gathered = rig.output(output_rows.size() * shape.columns);
    device.begin_step({tokens, sequences, output_rows});
    device.embed(*table, rows);
    device.gather(rows, shape.columns, gathered);
    return rig.results();
  };
  return {name_of("embedding", product), 2e-3F, run};
}

Check linear_check(const ProductCase& product, const Layout& second) {
  const auto run = [=](Device& device) {
    Rig rig(device, limits_of(product));
    const int rows = product.shape.rows;
    const int columns = product.shape.columns;
    const int second_rows = (rows + 2) / 3;
    const Matrix* weights = rig.matrix(product.shape, product.reorder_input);
    const float* input = rig.random(product.tokens * columns);
    const std::array plain = {Projection{weights, rig.output(product.tokens * rows)}};
    device.run(Linear{{input, product.tokens}, plain});

    const std::array pair = {
        Projection{rig.matrix({second_rows, columns, second}),
                   rig.output(product.tokens * second_rows)},
        Projection{weights, rig.output(product.tokens * rows), rig.random(rows, -0.5F, 0.5F)}};
    const float* small = rig.random(product.tokens * columns, -0.01F, 0.01F);
    device.run(Linear{{small, product.tokens, rig.norm(columns), 1e-5F}, pair, true});
    return rig.results();
  };
  const float tolerance =
      std::max(product_tolerance(product.shape.layout), product_tolerance(second));
  return {name_of("product", product), tolerance, run};
}

Check swiglu_check(const ProductCase& product, const Layout& up) {
  const auto run = [=](Device& device) {
    Rig rig(device, limits_of(product));
    const int rows = product.shape.rows;
    const int columns = product.shape.columns;
    SwiGlu op{
        .input = {rig.random(product.tokens * columns), product.tokens, rig.norm(columns), 1e-6F},
        .gate = rig.matrix(product.shape, product.reorder_input),
        .up = rig.matrix({rows, columns, up}, product.reorder_input),
        .output = rig.output(product.tokens * rows)};
    device.run(op);
    op.row_gate = rig.random(product.tokens);
    op.output = rig.output(product.tokens * rows);
    device.run(op);
    return rig.results();
  };
  const float tolerance = std::max(product_tolerance(product.shape.layout), product_tolerance(up));
  return {name_of("SwiGLU", product), 2 * tolerance, run};
}

Check experts_check(const ProductCase& product, const ExpertsShape& shape) {
  const auto run = [=](Device& device) {
    Rig rig(device, limits_of(product, shape));
    const int hidden = product.shape.columns;
    const MatrixShape down{hidden, shape.width, product.shape.layout};
    float* residual = rig.output(product.tokens * hidden);
    device.run(Experts{.shape = shape,
                       .input = {residual, product.tokens, rig.norm(hidden), 1e-6F},
                       .router_logits = rig.random(product.tokens * shape.count),
                       .gate = rig.matrix(product.shape, product.reorder_input, shape.count),
                       .up = rig.matrix(product.shape, product.reorder_input, shape.count),
                       .down = rig.matrix(down, product.reorder_input, shape.count),
                       .output = residual});
    return rig.results();
  };
  return {name_of("experts", product), 2 * product_tolerance(product.shape.layout), run};
}

Check attention_check(const AttentionShape& shape, bool head_norms, const Steps& steps, int past) {
  const auto run = [=](Device& device) {
    Walk walk(steps, past);
    walk.limits.attention = shape;
    Rig rig(device, walk.limits);
    // As F16 or F32, these bytes are a modest number: the filler, and what lies past each end.
    const std::vector filler(walk.pages.size() * page_bytes(shape), std::byte{0x33});
    const Buffer cache = device.allocate(filler.size());
    device.upload(cache.get(), filler);
    Attention op{.shape = shape,
                 .query_norm = head_norms ? rig.norm(shape.head_size) : nullptr,
                 .key_norm = head_norms ? rig.norm(shape.head_size) : nullptr,
                 .epsilon = 1e-6F,
                 .rope_frequencies = rig.values(rope_frequencies(shape.rotary_size, 1e4)),
                 .rope_scale = 1.1F,
                 .cache = cache.get()};
    walk.run(device, [&](int tokens) {
      op.query = rig.random(tokens * shape.query_width(), -3, 3);
      op.key = rig.random(tokens * shape.kv_width());
      op.value = rig.random(tokens * shape.kv_width());
      op.output = rig.output(tokens * shape.output_width());
      device.run(op);
    });
    return rig.results();
  };
  return {fmt::format("attention with {} and {} heads of {}", shape.heads, shape.kv_heads,
                      shape.head_size),
          shape.cache == CacheType::f32 ? 5e-4F : 0.01F, run};
}

Check delta_net_check(const DeltaNetShape& shape, const Steps& steps) {
  const auto run = [=](Device& device) {
    Walk walk(steps, 0);
    walk.limits.delta_net = shape;
    Rig rig(device, walk.limits);
    DeltaNet op{.shape = shape,
                .convolution = rig.random(shape.channels() * shape.taps, -0.8F, 0.8F),
                .decay = rig.random(shape.value_heads, -0.5F, -0.01F),
                .time_bias = rig.random(shape.value_heads),
                .norm = rig.norm(shape.value_size),
                .epsilon = 1e-6F,
                .states = rig.random(walk.limits.sequences * shape.state_floats())};
    walk.run(device, [&](int tokens) {
      // Now and then a large `a` wipes the state: a chunked form must not divide by that decay.
      auto a = random_floats(tokens * shape.value_heads, tokens, -3, 3);
      std::ranges::replace_if(a, [](float value) { return value > 2.9F; }, 600.0F);
      op.qkv = rig.random(tokens * shape.channels());
      op.z = rig.random(tokens * shape.value_width());
      op.a = rig.values(a);
      op.b = rig.random(tokens * shape.value_heads);
      op.output = rig.output(tokens * shape.value_width());
      device.run(op);
    });
    return rig.results();
  };
  return {fmt::format("DeltaNet with {} heads of {} and {} of {}", shape.key_heads, shape.key_size,
                      shape.value_heads, shape.value_size),
          0.01F, run};
}

Check sample_check(int token_count, int rounds) {
  const auto run = [=](Device& device) {
    std::vector<Adjustment> adjustments;
    for (Token token = 0; token < token_count; token += 3) {
      adjustments.push_back({token, 1.25F, static_cast<float>(token % 7) - 3});
    }
    const std::vector<Draw> draws = draw_table(rounds, adjustments);
    const int count = static_cast<int>(draws.size());
    const int width = token_count + 3;
    auto logits = random_floats(draws.size() * width, 7, -2, 2);
    for (std::size_t i = 0; i < logits.size(); ++i) {
      // A long tail, coarse enough to have ties, and padding that would win if it were read.
      const float logit = std::round(logits[i] * logits[i] * logits[i] * 64) / 64;
      logits[i] = static_cast<int>(i % width) < token_count ? logit : 50;
    }
    logits[logits.size() - width + token_count / 2] = std::nanf("");

    Rig rig(device, {.tokens = count, .sequences = count, .outputs = count, .vocabulary = width});
    std::vector<Drawn> drawn(count);
    device.sample({rig.values(logits), width, token_count, draws, drawn});
    std::vector<float> results;
    for (int row = 0; row < count; ++row) {
      results.push_back(scatter(drawn[row].token));
      if (draws[row].top_logprobs >= 0 && drawn[row].token >= 0) {
        results.push_back(drawn[row].logprob);
        for (int rank = 0; rank < std::min(draws[row].top_logprobs, token_count); ++rank) {
          results.push_back(scatter(drawn[row].top[rank].token));
          results.push_back(drawn[row].top[rank].logprob);
        }
      }
    }
    return results;
  };
  return {fmt::format("sampling from {} tokens", token_count), 1e-4F, run};
}

}  // namespace headgate::engine
