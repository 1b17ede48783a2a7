#include "engines/common/runtime/warm_up.h"

#include <algorithm>
#include <numeric>

namespace headgate::engine {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// A slow model is timed on fewer shapes, and once only.
constexpr Seconds patience = 1s;
// A shorter chunk mostly waits for the weights, and says little about the cost of a token.
constexpr int telling_chunk = 16;

class Trial {
 public:
  Trial(Ranks& ranks, const Program& program, const Capacity& capacity)
      : ranks_(ranks), tokens_(capacity.step_tokens), pages_(pages_for(capacity.context)) {
    std::iota(pages_.begin(), pages_.end(), 0);
    std::ranges::generate(tokens_,
                          [&, next = 0]() mutable { return next++ % program.token_count; });
    ranks.each([&](Runner& runner, int rank) {
      if (rank == 0) {
        on_card_ = runner.device().asynchronous();
      }
    });
    time(chunk_of(1));
    start_ = Clock::now();
  }

  Seconds chunk(int count) {
    return best_of(on_card_ ? 2 : 1, [&] { return time(chunk_of(count)); });
  }

  Seconds stream(int rows, int depth) {
    const Work work{{stream_part({pages_}, 1, rows, std::span(tokens_).first(rows - 1))}, depth};
    return best_of(3, [&] {
      time(chunk_of(1));
      return time(work);
    });
  }

  bool on_card() const { return on_card_; }
  bool patient() const { return Clock::now() - start_ < patience; }

 private:
  Work chunk_of(int count) const {
    return {{chunk_part({pages_}, std::span(tokens_).first(count), 0, count)}};
  }

  // The first run of a shape is slow, above all on a card, where it makes a graph.
  Seconds best_of(int runs, const std::function<Seconds()>& run) const {
    Seconds best = run();
    while (--runs > 0 && (on_card_ || patient())) {
      best = std::min(best, run());
    }
    return best;
  }

  Seconds time(const Work& work) {
    const auto start = Clock::now();
    ranks_.each([&](Runner& runner, int /*rank*/) {
      runner.submit(work);
      runner.wait();
    });
    return Clock::now() - start;
  }

  Ranks& ranks_;
  std::vector<Token> tokens_;
  std::vector<std::int32_t> pages_;
  bool on_card_ = false;
  Clock::time_point start_;
};

Seconds time_prefill_token(Trial& trial, Seconds decode_step, int longest) {
  for (int count = std::min(telling_chunk, longest);; count *= 2) {
    const Seconds elapsed = trial.chunk(count);
    if (2 * count > longest || elapsed > std::max<Seconds>(50ms, 2 * decode_step)) {
      return elapsed / count;
    }
  }
}

}  // namespace

Timings warm_up(Ranks& ranks, const Program& program, const Capacity& capacity) {
  Trial trial(ranks, program, capacity);
  const Seconds plain = trial.stream(1, 0);
  const Seconds token =
      time_prefill_token(trial, plain, std::min(capacity.step_tokens, capacity.context));
  Timings timings{Pace(plain, token, trial.on_card()), StepCosts(token / plain, 0.1)};

  const int most_rows =
      std::min({capacity.tentative_rows, StepCosts::largest_knot, capacity.context - 1});
  const DrafterSource* drafter = program.drafter;
  for (int count = 1; 2 * count <= most_rows && (trial.on_card() || trial.patient()); count *= 2) {
    timings.costs.set_rows(2 * count, trial.stream(2 * count, 0) / plain);
    if (drafter != nullptr && count <= drafter->most_drafts() &&
        2 + drafter->reach(count) <= capacity.context) {
      timings.costs.set_depth(count, trial.stream(1, count) / plain);
    }
  }
  return timings;
}

}  // namespace headgate::engine
