// The rates benchmark: cold prefill and decode for each prompt length and concurrency. Servers take
// turns within each round, so that a change in the machine's load falls on all of them alike.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bench/prompts.h"
#include "bench/server.h"

namespace headgate::bench {

struct Plan {
  std::vector<Target> targets;
  std::vector<int> prompt_tokens{512};
  std::vector<int> concurrency{1};
  int output_tokens = 128;
  int warmups = 1;
  int runs = 5;
};

// One set of requests, sent together to one server. Rates are in tokens a second.
struct Run {
  std::optional<double> first_token;  // seconds; the median of the streams
  std::optional<double> prefill;      // of all streams, until the last has its first token
  std::optional<double> decode;       // the median of the streams; none if each came in one piece
  std::optional<double> throughput;   // all output, over the whole run
  double prompt_tokens = 0;           // the mean of the streams
  std::int64_t most_cached = 0;
  std::int64_t least_output = 0;
  std::int64_t most_in_first_chunk = 0;
};

Run measure(const std::vector<Stream>& streams, const Prompts& prompts);

struct Cell {
  int prompt_tokens = 0;
  int concurrency = 0;
  std::vector<std::vector<Run>> runs;  // [target][round]
};

struct Results {
  Plan plan;  // with each target's URL and model as they were used, and without its headers
  std::vector<Cell> cells;
};

// `progress` is told the rounds done and the rounds in all.
Results measure_rates(const Plan& plan, const std::function<void(int, int)>& progress);

}  // namespace headgate::bench
