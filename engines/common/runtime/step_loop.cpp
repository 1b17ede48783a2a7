#include "engines/common/runtime/step_loop.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace headgate::engine {
namespace {

using Clock = std::chrono::steady_clock;

// A shorter chunk mostly waits for the weights, and says little about the cost of a token.
constexpr int telling_chunk = 16;

}  // namespace

StepLoop::StepLoop(const Policy& policy, std::unique_ptr<Device> device,
                   const ModelWeights& weights, const MemoryPlan& plan, GenerationSettings settings)
    : device_(std::move(device)),
      model_(*device_, weights, plan.capacity),
      capacity_(plan.capacity),
      settings_(std::move(settings)),
      scheduler_(policy,
                 {.pages = capacity_.pages,
                  .copy_page = [this](int from, int to) { model_.copy_page(from, to); },
                  .live_states = plan.live_states,
                  .saved_states = plan.saved_states,
                  .copy_state = [this](int from, int to) { model_.copy_state(from, to); }},
                 capacity_.sequences) {
  measure_pace();
}

// Runs on pages that the cache counts as free. The first step only warms up.
void StepLoop::measure_pace() {
  const auto time_step = [&](int count) {
    std::vector<Token> tokens(count);
    std::iota(tokens.begin(), tokens.end(), 0);
    const std::vector pages(tokens.begin(), tokens.begin() + pages_for(count));
    std::ranges::for_each(tokens, [&](Token& token) { token %= settings_.token_count; });
    const auto start = Clock::now();
    compute({tokens, std::array{SequenceStep{count, 0, pages}}, std::array{count - 1}},
            std::array{Draw{}});
    return Seconds(Clock::now() - start);
  };
  time_step(1);
  pace_.decode_step = std::min(time_step(1), time_step(1));
  const int longest = std::min(capacity_.step_tokens, capacity_.context);
  for (int count = std::min(telling_chunk, longest);; count *= 2) {
    const Seconds elapsed = time_step(count);
    pace_.prefill_token = elapsed / count;
    if (2 * count > longest || elapsed > std::max(Seconds(0.05), 2 * pace_.decode_step)) {
      return;
    }
  }
}

void StepLoop::learn_pace(Seconds elapsed, int prefill_tokens) {
  const auto follow = [](Seconds& estimate, Seconds seen) { estimate += 0.3 * (seen - estimate); };
  if (prefill_tokens == 0) {
    follow(pace_.decode_step, elapsed);
  } else if (prefill_tokens >= telling_chunk) {
    follow(pace_.prefill_token, elapsed / prefill_tokens);
  }
}

protocol::Hello StepLoop::hello() const {
  return {.device = device_->description(),
          .context = capacity_.context,
          .max_concurrency = capacity_.sequences,
          .cache_tokens = capacity_.pages * page_tokens,
          .vocabulary = settings_.token_count,
          .prefill_rate = static_cast<float>(1 / pace_.prefill_token.count()),
          .decode_rate = static_cast<float>(1 / pace_.decode_step.count()),
          .default_sampling = settings_.default_sampling,
          .text = settings_.text};
}

void StepLoop::receive(protocol::GatewayMessage message) {
  if (const auto* cancel = std::get_if<protocol::Cancel>(&message)) {
    scheduler_.remove(cancel->id);
    return;
  }
  auto& request = std::get<protocol::Generate>(message);
  if (auto fault = fault_in(request, settings_.token_count, capacity_.context)) {
    outbox_.emplace_back(protocol::Failure{request.id, std::move(*fault)});
  } else {
    scheduler_.add(std::move(request), pace_);
  }
}

bool StepLoop::busy() const {
  return !scheduler_.idle() || !outbox_.empty() || reported_ != protocol::Load{};
}

std::vector<protocol::EngineMessage> StepLoop::step() {
  if (const std::vector<Chunk> chunks = scheduler_.plan_step(pace_); !chunks.empty()) {
    run(chunks);
  }
  if (const protocol::Load load = scheduler_.load(); load != std::exchange(reported_, load)) {
    outbox_.emplace_back(load);
  }
  return std::exchange(outbox_, {});
}

void StepLoop::run(const std::vector<Chunk>& chunks) {
  std::vector<Token> tokens;
  std::vector<SequenceStep> steps;
  std::vector<std::int32_t> output_rows;
  std::vector<Draw> draws;
  int prefill_tokens = 0;
  for (const auto& [sequence, count] : chunks) {
    if (!std::exchange(sequence->started, true)) {
      outbox_.emplace_back(protocol::Started{sequence->request.id, sequence->computed});
    }
    const auto fresh = std::span(sequence->tokens).subspan(sequence->computed, count);
    tokens.insert(tokens.end(), fresh.begin(), fresh.end());
    const auto pages = sequence->lease->pages().first(pages_for(sequence->computed + count));
    steps.push_back({count, sequence->computed, pages, sequence->lease->state_slot()});
    prefill_tokens += sequence->decoding() ? 0 : count;
    if (count == sequence->remaining()) {
      output_rows.push_back(static_cast<int>(tokens.size()) - 1);
      draws.push_back(sequence->next_draw());
    }
  }

  const auto start = Clock::now();
  const std::vector<Drawn> drawn = compute({tokens, steps, output_rows}, draws);
  learn_pace(Clock::now() - start, prefill_tokens);

  auto next = drawn.begin();
  for (const Chunk& chunk : chunks) {
    scheduler_.complete(chunk);
    if (chunk.sequence->remaining() == 0) {
      emit(*chunk.sequence, *next++);
    }
  }
}

// Returns when the device has finished, even if nothing is drawn: the step is timed, and a request
// that is cancelled must not have further steps queued on the device.
std::vector<Drawn> StepLoop::compute(const Batch& batch, std::span<const Draw> draws) {
  float* logits = model_.forward(batch);
  std::vector<Drawn> drawn(draws.size());
  if (draws.empty()) {
    download(*device_, logits, 1);
  } else {
    device_->sample({logits, model_.spec().vocabulary, settings_.token_count, draws, drawn});
  }
  if (std::ranges::any_of(drawn, [](const Drawn& one) { return one.token < 0; })) {
    throw std::runtime_error(
        "the model's output is not a number: the checkpoint is damaged, or the device is faulty");
  }
  return drawn;
}

void StepLoop::emit(Sequence& sequence, const Drawn& drawn) {
  const protocol::Generate& request = sequence.request;
  sequence.tokens.push_back(drawn.token);
  sequence.penalties.add_output(drawn.token);
  protocol::Output output{.id = request.id, .tokens = {drawn.token}};
  if (request.top_logprobs) {
    const int count = std::min(*request.top_logprobs, settings_.token_count);
    output.logprobs.push_back({drawn.logprob, {drawn.top.begin(), drawn.top.begin() + count}});
  }
  if (!request.ignore_eos && std::ranges::count(settings_.stop_tokens, drawn.token) > 0) {
    output.finish = protocol::Finish::stop;
  } else if (sequence.generated() == request.max_tokens ||
             std::ssize(sequence.tokens) == capacity_.context) {
    output.finish = protocol::Finish::length;
  }
  if (output.finish) {
    scheduler_.remove(output.id);
  }
  outbox_.emplace_back(std::move(output));
}

}  // namespace headgate::engine
