#include "engines/common/device/checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "engines/common/device/check_rig.h"
#include "engines/common/device/reference.h"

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
    limits.tokens = std::min(past, 256);
    limits.context = past + link_slack;
    for (std::vector<int> counts : steps_) {
      std::ranges::for_each(counts, [](int& count) { count = std::abs(count); });
      limits.tokens = std::max(limits.tokens, std::accumulate(counts.begin(), counts.end(), 0));
      limits.context += std::ranges::max(counts);
    }
    pages.resize(limits.sequences * pages_for(limits.context));
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, std::mt19937(1));
  }

  // The last sequence's first `past` tokens, in passes of their own.
  void run_past(Device& device, const std::function<void(int tokens)>& operation) const {
    const auto own = std::span(pages).last(pages_for(limits.context));
    for (int position = 0; position < past_; position += limits.tokens) {
      const std::vector<Token> tokens(std::min(limits.tokens, past_ - position));
      const std::array sequences = {SequenceStep{static_cast<int>(tokens.size()), position, own}};
      device.begin_pass({tokens, sequences});
      operation(sequences[0].count);
    }
  }

  // A negative count is that many tentative rows, of which about half are kept. Such a sequence's
  // position comes through a link.
  void run(Device& device, CheckRig& rig, const std::function<void(int tokens)>& operation) const {
    std::vector<int> positions(limits.sequences);
    positions.back() = past_;
    for (const auto& counts : steps_) {
      std::vector<SequenceStep> sequences;
      std::vector<Link> links;
      std::vector<Token> tokens;
      for (int index = 0; index < limits.sequences; ++index) {
        const int count = std::abs(counts[index]);
        const int most = pages_for(limits.context);
        SequenceStep sequence{count, positions[index], std::span(pages).subspan(index * most, most),
                              limits.sequences - 1 - index};
        const int kept = counts[index] < 0 ? (count + 1) / 2 : count;
        if (counts[index] < 0) {
          sequence.kept = rig.values(std::vector{kept, sequence.position + 1});
          links.push_back(
              {Link::Entry::position, static_cast<int>(sequences.size()), sequence.kept + 1, -1});
          sequence.position += link_slack;
        }
        if (count > 0) {
          sequences.push_back(sequence);
        }
        positions[index] += kept;
        tokens.resize(tokens.size() + count);
      }
      device.begin_pass({tokens, sequences, {}, links});
      operation(static_cast<int>(tokens.size()));
    }
  }

  StepLimits limits;
  std::vector<std::int32_t> pages;

 private:
  static constexpr int link_slack = 9;

  Steps steps_;
  int past_;
};

DeltaNet random_delta_net(CheckRig& rig, const DeltaNetShape& shape, int slots, int journal_rows) {
  return {.shape = shape,
          .convolution = rig.random(shape.channels() * shape.taps, -0.8F, 0.8F),
          .decay = rig.random(shape.value_heads, -0.5F, -0.01F),
          .time_bias = rig.random(shape.value_heads),
          .norm = rig.norm(shape.value_size),
          .epsilon = 1e-6F,
          .states = rig.random(slots * shape.state_floats()),
          .journal = rig.random(journal_rows * shape.journal_floats())};
}

DeltaNet with_random_rows(DeltaNet op, CheckRig& rig, int tokens) {
  const DeltaNetShape& shape = op.shape;
  // Now and then a large `a` wipes the state: a chunked form must not divide by that decay.
  auto a = random_floats(tokens * shape.value_heads, tokens, -3, 3);
  std::ranges::replace_if(a, [](float value) { return value > 2.9F; }, 600.0F);
  op.qkv = rig.random(tokens * shape.channels());
  op.z = rig.random(tokens * shape.value_width());
  op.a = rig.values(a);
  op.b = rig.random(tokens * shape.value_heads);
  op.output = rig.output(tokens * shape.value_width());
  return op;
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
    CheckRig rig(device, limits_of(product));
    const std::array<Token, 5> tokens = {shape.rows - 1, 0, shape.rows / 2, shape.rows / 3, 0};
    const std::array<std::int32_t, 2> output_rows = {0, 3};
    const std::array<std::int32_t, 1> pages = {0};
    const std::array sequences = {SequenceStep{.count = product.tokens, .pages = pages}};
    const Matrix* table = rig.matrix(shape);
    float* rows = rig.output(tokens.size() * shape.columns);
    float* gathered = rig.output(output_rows.size() * shape.columns);
    std::int32_t* known = rig.values(std::vector<std::int32_t>(2));
    const std::array links = {Link{Link::Entry::token, 1, known, 1},
                              Link{Link::Entry::token, 3, known + 1},
                              Link{Link::Entry::output_row, 0, known}};
    device.write(std::array{Write{known, 1}, Write{known + 1, -1}});
    device.begin_pass({tokens, sequences, output_rows, links});
    device.embed(*table, 0, rows);
    const Matrix* shard = rig.matrix({shape.rows / 2, shape.columns, shape.layout});
    device.embed(*shard, shape.rows / 4, rig.output(tokens.size() * shape.columns));
    device.gather(rows, shape.columns, gathered);
    return rig.results();
  };
  return {name_of("embedding", product), 2e-3F, run};
}

Check normalize_check(int rows, int width) {
  const auto run = [=](Device& device) {
    CheckRig rig(device, {.tokens = rows});
    const int stride = 2 * width;
    float* output = rig.output(rows * stride);
    device.run(Normalize{{rig.random(rows * width), rows}, width, output, stride});
    device.run(Normalize{{rig.random(rows * width, -0.01F, 0.01F), rows, rig.norm(width), 1e-5F},
                         width,
                         output + width,
                         stride});
    return rig.results();
  };
  return {fmt::format("the norm of {} rows of {}", rows, width), 1e-5F, run};
}

Check linear_check(const ProductCase& product, const Layout& second) {
  const auto run = [=](Device& device) {
    CheckRig rig(device, limits_of(product));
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
    CheckRig rig(device, limits_of(product));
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
    CheckRig rig(device, limits_of(product, shape));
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

Check attention_check(const AttentionShape& shape, bool head_norms, const Steps& steps, int past,
                      const Sight& sight) {
  const auto run = [=](Device& device) {
    Walk walk(steps, past);
    walk.limits.attention = shape;
    CheckRig rig(device, walk.limits);
    // These bytes lie past each sequence's end.
    const std::vector filler(walk.pages.size() * page_bytes(shape), std::byte{0x33});
    const Buffer cache = device.allocate(filler.size());
    device.upload(cache.get(), filler);
    Attention op{.shape = shape,
                 .query_norm = head_norms ? rig.norm(shape.head_size) : nullptr,
                 .key_norm = head_norms ? rig.norm(shape.head_size) : nullptr,
                 .epsilon = 1e-6F,
                 .rope_frequencies = rig.values(rope_frequencies(shape.rotary_size, 1e4)),
                 .rope_scale = 1.1F,
                 .cache = cache.get(),
                 .causal = sight.causal,
                 .window = sight.window};
    const auto give_keys = [&](int tokens) {
      op.key = rig.random(tokens * shape.kv_width());
      op.value = rig.random(tokens * shape.kv_width());
    };
    walk.run_past(device, [&](int tokens) {
      give_keys(tokens);
      device.run(op);
    });
    int step = 0;
    walk.run(device, rig, [&](int tokens) {
      op.query = rig.random(tokens * shape.query_width(), -3, 3);
      give_keys(tokens);
      op.output = rig.output(tokens * shape.output_width());
      if (step++ < sight.blind_steps) {
        op.query = nullptr;
        op.output = nullptr;
      }
      device.run(op);
    });
    return rig.results();
  };
  // A value on the edge between two 8-bit codes may go either way.
  constexpr std::array tolerances = {0.01F, 5e-4F, 0.03F};
  return {fmt::format("attention with {} and {} heads of {}{}{}", shape.heads, shape.kv_heads,
                      shape.head_size, sight.causal ? "" : ", both ways",
                      sight.window > 0 ? ", in a window" : ""),
          tolerances[static_cast<int>(shape.cache)], run};
}

Check delta_net_check(const DeltaNetShape& shape, const Steps& steps) {
  int tentative_rows = 0;
  for (const std::vector<int>& counts : steps) {
    const auto add = [](int sum, int count) { return sum + std::max(0, -count); };
    tentative_rows =
        std::max(tentative_rows, std::accumulate(counts.begin(), counts.end(), 0, add));
  }
  const auto run = [=](Device& device) {
    Walk walk(steps, 0);
    walk.limits.delta_net = shape;
    CheckRig rig(device, walk.limits);
    std::array<DeltaNet, 2> layers;
    for (DeltaNet& op : layers) {
      op = random_delta_net(rig, shape, walk.limits.sequences, tentative_rows);
    }
    const auto used = std::span(layers).first(tentative_rows > 0 ? 2 : 1);
    walk.run(device, rig, [&](int tokens) {
      for (const DeltaNet& op : used) {
        device.run(with_random_rows(op, rig, tokens));
      }
      device.commit(used);
    });
    return rig.results();
  };
  return {fmt::format("DeltaNet with {} heads of {} and {} of {}", shape.key_heads, shape.key_size,
                      shape.value_heads, shape.value_size),
          0.01F, run};
}

Check saved_states_check(const DeltaNetShape& shape, int rows, const std::vector<int>& saves) {
  const auto run = [=](Device& device) {
    constexpr int past = 5;
    constexpr int probe = 2;
    const int used = 4 + 2 * static_cast<int>(saves.size());
    CheckRig rig(device, {.tokens = 2 * (rows + past) + probe * used,
                          .sequences = used,
                          .context = rows + past + probe,
                          .delta_net = shape});
    const DeltaNet layer = random_delta_net(rig, shape, 2 * used, 0);
    const auto pass = [&](const std::vector<SequenceStep>& sequences) {
      std::vector<Token> tokens;
      for (const SequenceStep& sequence : sequences) {
        tokens.resize(tokens.size() + sequence.count);
      }
      device.begin_pass({tokens, sequences});
      device.run(with_random_rows(layer, rig, static_cast<int>(tokens.size())));
    };

    pass({{.count = past, .state_slot = 0}, {.count = past, .state_slot = 1}});
    std::vector<SequenceStep> sequences = {
        {.count = rows, .state_slot = 2},
        {.count = 1, .position = past, .state_slot = 0},
        {.count = rows, .position = past, .state_slot = 3, .route = {.resume_slot = 1}}};
    int slot = 4;
    for (const int after : saves) {
      for (StateRoute* route : {&sequences.front().route, &sequences.back().route}) {
        route->saves.at(route->save_count++) = {after, slot++};
      }
    }
    pass(sequences);
    sequences.clear();
    for (slot = 0; slot < used; ++slot) {
      sequences.push_back({.count = probe,
                           .position = past,
                           .state_slot = used + slot,
                           .route = {.resume_slot = slot}});
    }
    pass(sequences);
    return rig.results();
  };
  return {fmt::format("DeltaNet that saves {} states in {} rows", saves.size(), rows), 0.01F, run};
}

}  // namespace headgate::engine
