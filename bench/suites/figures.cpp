#include "bench/suites/figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <unordered_set>

#include "bench/statistics.h"
#include "config/config.h"

namespace headgate::bench {
namespace {

using Value = std::optional<double>;
using Measurement = Value (*)(const Sample&);

bool answered(const Sample& sample) {
  return sample.failure.empty();
}

Value rate(double amount, Seconds time) {
  return time.count() > 0 && amount > 0 ? Value(amount / time.count()) : std::nullopt;
}

// Of one request that was answered.

Value first_token(const Sample& sample) {
  return Seconds(sample.first() - sample.due).count();
}

Value decode_rate(const Sample& sample) {
  return rate(sample.output_tokens - sample.early_tokens, sample.finished - sample.first());
}

Value per_token(const Sample& sample) {
  const Value decode = decode_rate(sample);
  return decode ? Value(1 / *decode) : std::nullopt;
}

Value wall_rate(const Sample& sample) {
  return rate(sample.output_tokens, sample.finished - sample.due);
}

Value prompt_tokens(const Sample& sample) {
  return sample.prompt_tokens;
}

Value output_tokens(const Sample& sample) {
  return sample.output_tokens;
}

Value cached_share(const Sample& sample) {
  return sample.cached_tokens ? Value(1.0 * *sample.cached_tokens / sample.prompt_tokens)
                              : std::nullopt;
}

// By a gateway's default targets. An agent also gets a second for each 1,000 new tokens.
bool is_good(const Sample& sample) {
  static const auto targets = config::Policy().targets;
  const config::Target& target = sample.expected.kind == Class::chat ? targets.chat : targets.agent;
  return *first_token(sample) <= target.first_token.count() + sample.expected.new_tokens / 1000.0 &&
         per_token(sample).value_or(0) <= target.per_token.count();
}

bool has_needle(const Sample& sample) {
  return (sample.reasoning + sample.answer).find(sample.expected.needle) != std::string::npos;
}

bool loops(const Sample& sample) {
  constexpr std::size_t passage = 48;  // characters
  const std::string text = sample.reasoning + sample.answer;
  std::unordered_set<std::string_view> distinct;
  std::size_t passages = 0;
  for (; passages + passage <= text.size(); ++passages) {
    distinct.insert(std::string_view(text).substr(passages, passage));
  }
  return 4 * distinct.size() < 3 * passages;
}

// Of a round.

std::vector<double> values(const Round& round, Measurement measure) {
  std::vector<double> found;
  for (const Sample& sample : round) {
    if (const Value value = answered(sample) ? measure(sample) : std::nullopt) {
      found.push_back(*value);
    }
  }
  return found;
}

template <Measurement measure>
Value middle(const Round& round) {
  const std::vector<double> found = values(round, measure);
  return found.empty() ? std::nullopt : Value(median(found));
}

template <Measurement measure>
Value mean(const Round& round) {
  const std::vector<double> found = values(round, measure);
  return found.empty() ? std::nullopt
                       : Value(std::reduce(found.begin(), found.end()) / found.size());
}

// By nearest rank, and only if a sample lies beyond it: p99 takes 100 samples, and p90 ten.
template <Measurement measure, std::size_t percent>
Value percentile(const Round& round) {
  std::vector<double> found = values(round, measure);
  std::ranges::sort(found);
  const std::size_t rank = (percent * found.size() + 99) / 100;
  return rank < found.size() ? Value(found[rank - 1]) : std::nullopt;
}

// A request that failed counts against it.
template <bool (*holds)(const Sample&)>
Value share_that(const Round& round) {
  const auto passes = [](const Sample& sample) { return answered(sample) && holds(sample); };
  return 1.0 * std::ranges::count_if(round, passes) / round.size();
}

Value found_share(const Round& round) {
  return round.front().expected.needle.empty() ? std::nullopt : share_that<has_needle>(round);
}

// Over the time in which any request waits for its first token.
Value prefill_rate(const Round& round) {
  std::vector<std::pair<Time, Time>> waits;
  double tokens = 0;
  for (const Sample& sample : round) {
    if (answered(sample)) {
      waits.emplace_back(sample.due, sample.first());
      tokens += sample.prompt_tokens - sample.cached_tokens.value_or(0);
    }
  }
  std::ranges::sort(waits);
  Seconds busy{0};
  Time covered = Time::min();
  for (const auto& [from, to] : waits) {
    busy += std::max(to, covered) - std::max(from, covered);
    covered = std::max(to, covered);
  }
  return rate(tokens, busy);
}

// From the last stream's first token until the first stream ends.
Value joint_decode_rate(const Round& round) {
  const Time from = std::ranges::max_element(round, {}, &Sample::first)->first();
  const Time to = std::ranges::min_element(round, {}, &Sample::finished)->finished;
  double tokens = 0;
  for (const Sample& sample : round) {
    if (!answered(sample) || sample.chunks.size() < 2) {
      return std::nullopt;
    }
    const auto inside = [&](Time chunk) { return from < chunk && chunk <= to; };
    tokens += 1.0 * std::ranges::count_if(sample.chunks, inside) *
              (sample.output_tokens - sample.early_tokens) / (sample.chunks.size() - 1);
  }
  return rate(tokens, to - from);
}

Value output_rate(const Round& round) {
  const std::vector<double> counts = values(round, output_tokens);
  return rate(std::reduce(counts.begin(), counts.end()),
              std::ranges::max_element(round, {}, &Sample::finished)->finished -
                  std::ranges::min_element(round, {}, &Sample::due)->due);
}

constexpr auto figures = [] {
  using enum Unit;
  return std::to_array<Figure>({
      {"first_token", "first token", seconds, middle<first_token>},
      {"first_token_mean", "mean first token", seconds, mean<first_token>},
      {"first_token_p90", "first p90", seconds, percentile<first_token, 90>, true},
      {"first_token_p99", "first p99", seconds, percentile<first_token, 99>, true},
      {"per_token", "per token", seconds, middle<per_token>},
      {"per_token_mean", "mean per token", seconds, mean<per_token>},
      {"per_token_p99", "per token p99", seconds, percentile<per_token, 99>, true},
      {"prefill_rate", "prefill", tokens_per_second, prefill_rate},
      {"decode_rate", "decode", tokens_per_second, middle<decode_rate>},
      {"joint_decode_rate", "joint decode", tokens_per_second, joint_decode_rate},
      {"wall_rate", "wall", tokens_per_second, middle<wall_rate>},
      {"output_rate", "output", tokens_per_second, output_rate},
      {"good", "good", share, share_that<is_good>, true},
      {"found", "found", share, found_share, true},
      {"cached", "cached", share, mean<cached_share>, true},
      {"prompt_tokens", "prompt", tokens, mean<prompt_tokens>, true},
      {"output_tokens", "answer", tokens, mean<output_tokens>, true},
  });
}();

struct Caveat {
  bool (*applies)(const Sample&);
  const char* text;  // follows "3 of 5 "
};

constexpr auto caveats = std::to_array<Caveat>({
    {[](const Sample& sample) {  // a template's first tokens are always the same
       const int cold = sample.expected.cold_tokens;
       return cold > 0 && sample.cached_tokens > std::max(16, cold / 20);
     },
     "cold prompts were partly cached; prefill leaves those tokens out"},
    {[](const Sample& sample) {
       const int cold = sample.expected.cold_tokens;
       return cold > 0 && std::abs(sample.prompt_tokens - cold) > std::max(4, cold / 10);
     },
     "prompts were not of the length asked for; the server may have cut them"},
    {[](const Sample& sample) {
       return sample.expected.exact && sample.output_tokens < sample.expected.output_tokens;
     },
     "answers ended early; the server may lack ignore_eos"},
    {[](const Sample& sample) { return sample.early_tokens > 1; },
     "answers began with several tokens at once, which count toward the first token's time"},
    {loops, "answers repeated themselves, which flatters speculation"},
});

}  // namespace

const Figure& figure(std::string_view key) {
  return figures.at(std::ranges::find(figures, key, &Figure::key) - figures.begin());
}

void add_figures(const std::vector<Round>& rounds, Row& row) {
  Round all;
  for (const Round& round : rounds) {
    all.insert(all.end(), round.begin(), round.end());
  }
  if (all.empty()) {
    return;
  }
  for (const Figure& one : figures) {
    Runs runs;
    for (const Round& round : one.pooled ? std::span<const Round>(&all, 1) : std::span(rounds)) {
      runs.push_back(round.empty() ? std::nullopt : one.of(round));
    }
    if (summarise_runs(runs)) {
      row.figures.emplace(one.key, std::move(runs));
    }
  }
  row.first_tokens = values(all, first_token);
  for (const Caveat& caveat : caveats) {
    const auto applies = [&](const Sample& one) { return answered(one) && caveat.applies(one); };
    if (const auto count = std::ranges::count_if(all, applies); count > 0) {
      row.notes.push_back(fmt::format("{} of {} {}", count, all.size(), caveat.text));
    }
  }
}

}  // namespace headgate::bench
