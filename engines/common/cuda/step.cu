#include <algorithm>
#include <stdexcept>

#include "engines/common/cuda/kernel.cuh"
#include "engines/common/cuda/step.h"

namespace headgate::engine::cuda {
namespace {

constexpr int threads = 128;

__global__ void link_kernel(Step step, const Link* links, int count) {
  for (int index = thread_index(); index < count; index += threads) {
    const Link link = links[index];
    if (link.entry == Link::Entry::token) {
      step.tokens[link.index] = link.value();
    } else if (link.entry == Link::Entry::position) {
      step.sequences[link.index].position = link.value();
    } else {
      step.output_rows[link.index] = link.value();
    }
  }
}

__global__ void write_kernel(const Write* writes, int count) {
  for (int index = thread_index(); index < count; index += threads) {
    *writes[index].target = writes[index].value;
  }
}

// A step with its counts alone.
Step count(const Batch& batch, const StepLimits& limits) {
  Step step{.output_count = static_cast<int>(batch.output_rows.size())};
  int context = 0;
  for (const SequenceStep& sequence : batch.sequences) {
    if (sequence.kept != nullptr) {
      if (step.tentative_count < step.sequence_count) {
        throw std::invalid_argument("a step's tentative sequences do not come first");
      }
      ++step.tentative_count;
    }
    ++step.sequence_count;
    step.token_count += sequence.count;
    step.longest = std::max(step.longest, sequence.count);
    context = std::max(context, sequence.position + sequence.count);
  }
  if (step.token_count != std::ssize(batch.tokens)) {
    throw std::invalid_argument("a step's sequences do not add up to its tokens");
  }
  if (step.token_count > limits.tokens || context > limits.context ||
      step.sequence_count > limits.sequences || step.output_count > limits.outputs) {
    throw std::length_error("a step is beyond the limits that the CUDA device reserved");
  }
  return step;
}

void send_sequences(Mailbox& mailbox, std::span<const SequenceStep> from, Step& step) {
  const auto sequences = mailbox.take<Sequence>(step.sequence_count);
  const auto owners = mailbox.take<int>(step.token_count);
  int first_token = 0;
  for (int index = 0; index < step.sequence_count; ++index) {
    const SequenceStep& sequence = from[index];
    const std::size_t pages = pages_for(sequence.position + sequence.count);
    sequences.host[index] = {.first_token = first_token,
                             .count = sequence.count,
                             .position = sequence.position,
                             .first_page = mailbox.add_list(
                                 sequence.pages.first(std::min(pages, sequence.pages.size()))),
                             .kept = sequence.kept};
    std::fill_n(owners.host + first_token, sequence.count, index);
    first_token += sequence.count;
  }
  mailbox.post();
  step.sequences = sequences.card;
  step.owners = owners.card;
  step.pages = mailbox.lists();
}

// Takes room only for the rounds that have rows.
Rounds write_rounds(Mailbox& mailbox, std::span<const SequenceStep> sequences) {
  Rounds rounds;
  int count = 0;
  for (const SequenceStep& sequence : sequences) {
    count = std::max(count, sequence.leg_count());
  }
  for (int index = 0; index < count; ++index) {
    const auto legs = mailbox.take<Leg>(sequences.size());
    Round& round = rounds.at(index);
    round.legs = legs.card;
    Leg* leg = legs.host;
    for (const SequenceStep& sequence : sequences) {
      *leg = index < sequence.leg_count() ? sequence.leg(index) : Leg{};
      if (leg->count > max_verified_rows) {
        round.has_long = true;
      } else {
        round.short_rows = std::max(round.short_rows, leg->count);
      }
      ++leg;
    }
  }
  return rounds;
}

}  // namespace

Mailbox::Room room_for_passes(const StepLimits& limits) {
  const std::size_t sequences = limits.sequences;
  const std::size_t pass = Mailbox::bytes_for<Sequence>(sequences) +
                           Rounds().size() * Mailbox::bytes_for<Leg>(sequences) +
                           2 * Mailbox::bytes_for<int>(limits.tokens) +
                           Mailbox::bytes_for<int>(limits.outputs) +
                           Mailbox::bytes_for<Link>(sequences + limits.tokens + limits.outputs);
  return {
      .arrays = limits.passes * pass + Mailbox::bytes_for<Write>(limits.outputs + 2 * sequences),
      .list_entries = limits.passes * sequences * pages_for(limits.context)};
}

Pass begin_pass(const Workspace& workspace, const StepLimits& limits, const Batch& batch) {
  Mailbox& mailbox = workspace.mailbox;
  Step step = count(batch, limits);
  const Rounds rounds = write_rounds(mailbox, batch.sequences);
  send_sequences(mailbox, batch.sequences, step);
  step.tokens = mailbox.send(batch.tokens);
  step.output_rows = mailbox.send(batch.output_rows);
  if (!batch.links.empty()) {
    launch(workspace.stream, link_kernel, dim3(1), threads, 0, step, mailbox.send(batch.links),
           batch.links.size());
  }
  return {step, rounds};
}

void write(const Workspace& workspace, std::span<const Write> writes) {
  if (!writes.empty()) {
    launch(workspace.stream, write_kernel, dim3(1), threads, 0, workspace.mailbox.send(writes),
           writes.size());
  }
}

}  // namespace headgate::engine::cuda
