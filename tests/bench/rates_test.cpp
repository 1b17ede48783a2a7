#include "bench/rates.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>

#include "bench/report.h"
#include "bench/statistics.h"

namespace headgate::bench {
namespace {

using namespace std::chrono_literals;

// A tokenizer with one token for each word, and one that it puts before every prompt.
const Prompts prompts([](const std::string& text) { return 1 + std::ranges::count(text, ' '); }, 1);

// From a server that makes its first token at `first`, one more every 10 ms, and sends `chunk`
// of them at a time.
Stream stream(Time::duration first, int tokens, int chunk) {
  Stream made{.first = Time() + first + (chunk - 1) * 10ms,
              .finished = Time() + first + (tokens - 1) * 10ms,
              .text_chunks = (tokens + chunk - 1) / chunk,
              .prompt_tokens = 600,
              .cached_tokens = 100,
              .output_tokens = tokens};
  for (int token = 0; token < chunk; ++token) {
    made.first_text += " word";
  }
  return made;
}

TEST(Measure, TheDecodeRateDoesNotDependOnHowTokensAreChunked) {
  EXPECT_TRUE(rc::check([] {
    const int chunk = *rc::gen::inRange(1, 40);
    const int tokens = chunk + *rc::gen::inRange(1, 200);
    RC_ASSERT(std::abs(*measure({stream(1s, tokens, chunk)}, prompts).decode - 100) < 1e-6);
  }));
}

TEST(Measure, PrefillAndThroughputCountEveryStreamButNoCachedToken) {
  const bench::Run run = measure({stream(1s, 101, 1), stream(2s, 201, 1)}, prompts);
  EXPECT_DOUBLE_EQ(*run.first_token, 1.5);
  EXPECT_DOUBLE_EQ(*run.prefill, 500);
  EXPECT_DOUBLE_EQ(*run.throughput, 75.5);
}

TEST(Statistics, GivesTheMedianAndTheSampleCoefficientOfVariation) {
  EXPECT_EQ(summarise({9, 1, 4, 2})->median, 3);
  EXPECT_DOUBLE_EQ(*summarise({8, 12, 10})->cv, 0.2);
  EXPECT_FALSE(summarise({5})->cv);
}

TEST(Report, TakesRatiosRoundByRound) {
  Results results{.plan = {.targets = {{"http://a", "m"}, {"http://b", "m"}}}};
  results.cells.push_back({512,
                           1,
                           {{{.decode = 30}, {.decode = 60}, {.decode = 90}},
                            {{.decode = 20}, {.decode = 10}, {.decode = 60}}}});
  EXPECT_THAT(to_table(results), testing::ContainsRegex("1/2 +- +- +1.50 "));
}

}  // namespace
}  // namespace headgate::bench
