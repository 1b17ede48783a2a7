#include "engines/common/cuda/step.h"

#include <algorithm>
#include <stdexcept>

namespace headgate::engine::cuda {
namespace {

// Pages come last, so that only those in use are sent.
Step lay_out(Arena& arena, const StepLimits& limits) {
  const std::size_t sequences = limits.sequences;
  return {.sequences = arena.take<Sequence>(sequences),
          .tokens = arena.take<Token>(limits.tokens),
          .owners = arena.take<int>(limits.tokens),
          .output_rows = arena.take<int>(limits.outputs),
          .pages = arena.take<int>(sequences * pages_for(limits.context))};
}

void validate(const Batch& batch, const StepLimits& limits) {
  int tokens = 0;
  int context = 0;
  for (const SequenceStep& sequence : batch.sequences) {
    tokens += sequence.count;
    context = std::max(context, sequence.position + sequence.count);
  }
  if (tokens != std::ssize(batch.tokens)) {
    throw std::invalid_argument("a step's sequences do not add up to its tokens");
  }
  if (tokens > limits.tokens || context > limits.context ||
      std::ssize(batch.sequences) > limits.sequences ||
      std::ssize(batch.output_rows) > limits.outputs) {
    throw std::length_error("a step is beyond the limits that the CUDA device reserved");
  }
}

}  // namespace

std::size_t StepUploader::bytes(const StepLimits& limits) {
  Arena measure;
  lay_out(measure, limits);
  return measure.used();
}

StepUploader::StepUploader(const Stream& stream, const StepLimits& limits)
    : limits_(limits), mailbox_(stream, bytes(limits)) {}

Step StepUploader::upload(const Batch& batch) {
  validate(batch, limits_);
  Arena image = mailbox_.compose();
  const Step host = lay_out(image, limits_);
  std::ranges::copy(batch.tokens, host.tokens);
  std::ranges::copy(batch.output_rows, host.output_rows);
  int index = 0;
  int token = 0;
  int page = 0;
  for (const SequenceStep& sequence : batch.sequences) {
    const int pages =
        std::min<int>(sequence.pages.size(), pages_for(sequence.position + sequence.count));
    host.sequences[index] = {token, sequence.count, sequence.position, page, sequence.state_slot};
    std::fill_n(host.owners + token, sequence.count, index);
    std::copy_n(sequence.pages.begin(), pages, host.pages + page);
    ++index;
    token += sequence.count;
    page += pages;
  }
  mailbox_.send(host.pages + page);

  Arena device = mailbox_.device();
  Step step = lay_out(device, limits_);
  step.sequence_count = index;
  step.token_count = token;
  step.output_count = static_cast<int>(batch.output_rows.size());
  step.shortest = token;
  for (const SequenceStep& sequence : batch.sequences) {
    step.shortest = std::min(step.shortest, sequence.count);
    step.longest = std::max(step.longest, sequence.count);
  }
  return step;
}

}  // namespace headgate::engine::cuda
