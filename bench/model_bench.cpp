// Times the forward pass on one device, without the gateway: loading, prefill and decode, for a
// checkpoint or for random weights of a real model's shape.

#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <numeric>

#include "engines/common/checkpoint/checkpoint.h"
#include "engines/common/model/model.h"
#include "engines/common/model/random.h"
#include "engines/common/runtime/devices.h"
#include "tests/engines/device/real_shapes.h"

namespace {

using namespace headgate;
using namespace headgate::engine;

struct Options {
  std::string device = "cpu";
  std::string checkpoint;
  std::string quantize;
  std::string shape = "qwen3-0.6b";
  std::vector<int> prompts = {512};
  std::vector<int> streams = {1};
  int chunk = 512;
  int decode_steps = 32;
  int repeats = 3;
};

std::unique_ptr<ModelWeights> open_weights(const Options& options) {
  const Quantize quantize = quantize_named(options.quantize);
  if (!options.checkpoint.empty()) {
    return open_checkpoint(options.checkpoint, quantize);
  }
  const Layout layout =
      quantize == Quantize::none ? bf16_layout : symmetric_layout(quantize == Quantize::q4 ? 4 : 8);
  return std::make_unique<RandomWeights>(real_shapes().at(options.shape), layout, 1);
}

// What one stream's step must read: its share of the weights, before any device pads them.
double weight_bytes_per_step(const ModelWeights& weights) {
  const ModelSpec& spec = weights.spec();
  double bytes = 0;
  for (const TensorSpec& tensor : tensors_of(spec)) {
    if (tensor.is_matrix() && (tensor.id.role != Role::embedding || spec.tied_output)) {
      const Layout layout = weights.matrix(tensor, 0)->shape().layout;
      const int group_bytes = layout.scale_bytes() + (layout.offsets == Offsets::fixed ? 0 : 1);
      const double row =
          tensor.columns * layout.bits / 8.0 + layout.groups(tensor.columns) * group_bytes;
      bytes += row * tensor.rows * (tensor.stack > 1 ? spec.experts.active : 1);
    }
  }
  return bytes;
}

template <class Work>
double median_seconds(int repeats, const Work& work) {
  std::vector<double> times(repeats);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// Advances `streams` sequences, each with its own pages and state, and draws their next tokens.
void step(Model& model, const Capacity& capacity, int streams, int position, int count) {
  std::vector<std::int32_t> pages(capacity.pages);
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<Token> tokens(static_cast<std::size_t>(streams) * count);
  std::ranges::generate(
      tokens, [&, next = position]() mutable { return ++next * 7919LL % model.spec().vocabulary; });
  std::vector<SequenceStep> sequences;
  std::vector<std::int32_t> rows;
  for (int stream = 0; stream < streams; ++stream) {
    const auto own =
        std::span(pages).subspan(stream * pages_for(capacity.context), pages_for(position + count));
    sequences.push_back({count, position, own, stream});
    rows.push_back((stream + 1) * count - 1);
  }
  const std::vector<Draw> draws(streams);
  std::vector<Drawn> drawn(streams);
  const int vocabulary = model.spec().vocabulary;
  model.device().sample(
      {model.forward({tokens, sequences, rows}), vocabulary, vocabulary, draws, drawn});
  if (drawn.front().token < 0) {
    throw std::runtime_error("the model's output is not a number");
  }
}

// Gives every stream the first one's prompt, so that each reads memory of its own.
void fork_streams(Model& model, const Capacity& capacity, int prompt) {
  for (int stream = 1; stream < capacity.sequences; ++stream) {
    model.copy_state(0, stream);
    for (int page = 0; page < pages_for(prompt); ++page) {
      model.copy_page(page, stream * pages_for(capacity.context) + page);
    }
  }
}

void measure(const Options& options) {
  const auto device = open_device(options.device);
  const int streams = std::ranges::max(options.streams);
  const int context = std::ranges::max(options.prompts) + options.decode_steps;
  const Capacity capacity{std::max(options.chunk, streams), streams, streams, context,
                          streams * pages_for(context),     streams};
  std::unique_ptr<ModelWeights> weights;
  std::optional<Model> model;
  const double loading = median_seconds(1, [&] {
    weights = open_weights(options);
    model.emplace(*device, *weights, capacity);
  });
  const Footprint footprint = measure_footprint(*device, *weights, capacity);
  fmt::print("{}: {:.3f} GB of weights loaded in {:.2f} s\n", device->description(),
             footprint.weights / 1e9, loading);

  step(*model, capacity, 1, 0, 1);
  for (const int prompt : options.prompts) {
    const double prefill = median_seconds(options.repeats, [&] {
      for (int position = 0; position < prompt; position += options.chunk) {
        step(*model, capacity, 1, position, std::min(options.chunk, prompt - position));
      }
    });
    fmt::print("prefill {:>6} tokens             {:>9.1f} tokens/s\n", prompt, prompt / prefill);
    fork_streams(*model, capacity, prompt);
    for (const int count : options.streams) {
      int position = prompt;
      const double time = median_seconds(options.decode_steps,
                                         [&] { step(*model, capacity, count, position++, 1); });
      const double bytes = weight_bytes_per_step(*weights) +
                           1.0 * count * (pages_for(prompt) * footprint.page + 2 * footprint.state);
      fmt::print("decode  {:>6} context, {:>2} streams {:>8.1f} tokens/s {:>8.1f} GB/s\n", prompt,
                 count, count / time, bytes / time / 1e9);
    }
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("peak host memory {:.3f} GB\n", usage.ru_maxrss * 1024 / 1e9);
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Times loading, prefill and decode on one device.");
  app.option_defaults()->always_capture_default();
  app.add_option("--device", options.device, "cpu or cuda:N");
  app.add_option("--checkpoint", options.checkpoint, "Without one, the weights are random");
  app.add_option("--shape", options.shape, "Of the random weights")
      ->check(CLI::IsMember(real_shapes()));
  app.add_option("--quantize", options.quantize, "q4 or q8; random weights are otherwise BF16");
  app.add_option("--prompts", options.prompts, "Prompt lengths")->delimiter(',');
  app.add_option("--streams", options.streams, "Batch sizes of decode")->delimiter(',');
  app.add_option("--chunk", options.chunk, "Tokens in a step of prefill");
  app.add_option("--decode-steps", options.decode_steps);
  app.add_option("--repeats", options.repeats, "Of each prefill");
  CLI11_PARSE(app, argc, argv);
  try {
    measure(options);
  } catch (const std::exception& error) {
    fmt::print(stderr, "model_bench: {}\n", error.what());
    return 1;
  }
}
