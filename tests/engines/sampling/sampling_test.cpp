#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "engines/common/cpu/device.h"
#include "engines/common/cpu/sampler.h"
#include "engines/common/sampling/penalties.h"
#include "engines/common/sampling/reference.h"

namespace headgate::engine {
namespace {

using testing::FieldsAre;
using testing::FloatEq;

constexpr std::array probabilities = {0.1, 0.4, 0.05, 0.25, 0.2};

// Pearson's statistic for both samplers' draws against `weights`, over seeds and positions. With
// four degrees of freedom or fewer, a sound sampler passes 25 once in 20,000 tries.
void expect_distribution(Draw draw, const std::vector<double>& weights) {
  constexpr int draws = 20000;
  cpu::Sampler fast(*cpu::supported_kernels().front(), probabilities.size());
  std::vector<int> counts(weights.size());
  for (int index = 0; index < draws; ++index) {
    std::vector<float> logits(probabilities.size());
    std::ranges::transform(probabilities, logits.begin(), [](double p) { return std::log(p) + 3; });
    draw.seed = index / 100;
    draw.position = index % 100;
    const Token token = draw_by_sorting(logits, draw).token;
    ASSERT_EQ(fast.draw(logits, draw).token, token);
    ++counts[token];
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  double statistic = 0;
  for (std::size_t token = 0; token < weights.size(); ++token) {
    const double expected = draws * weights[token] / total;
    statistic += std::pow(counts[token] - expected, 2) / std::max(expected, 1e-9);
  }
  EXPECT_LT(statistic, 25) << testing::PrintToString(counts);
}

TEST(Sampling, KeepsTheModelsDistribution) {
  expect_distribution({.temperature = 1}, {0.1, 0.4, 0.05, 0.25, 0.2});
}

TEST(Sampling, HalfTheTemperatureSquaresTheProbabilities) {
  expect_distribution({.temperature = 0.5F}, {0.01, 0.16, 0.0025, 0.0625, 0.04});
}

TEST(Sampling, TopKKeepsTheLikeliest) {
  expect_distribution({.temperature = 1, .top_k = 2}, {0, 0.4, 0, 0.25, 0});
}

TEST(Sampling, TopPKeepsTheTokenThatCrossesIt) {
  expect_distribution({.temperature = 1, .top_p = 0.7F}, {0, 0.4, 0, 0.25, 0.2});
}

TEST(Sampling, TopPIsAShareOfWhatTopKKept) {
  expect_distribution({.temperature = 1, .top_k = 3, .top_p = 0.7F}, {0, 0.4, 0, 0.25, 0});
}

TEST(Sampling, MinPIsRelativeToTheLikeliest) {
  expect_distribution({.temperature = 1, .min_p = 0.2F}, {0.1, 0.4, 0, 0.25, 0.2});
}

TEST(Sampling, ABiasMultipliesTheOdds) {
  const std::array adjustments = {Adjustment{2, 1, std::log(8.0F)}, Adjustment{1, 1, -100}};
  expect_distribution({.temperature = 1, .adjustments = adjustments}, {0.1, 0, 0.4, 0.25, 0.2});
}

TEST(Sampling, LogProbabilitiesIgnoreAdjustmentsAndTemperature) {
  const std::vector logits = {std::log(0.2F), std::log(0.7F), std::log(0.1F)};
  const std::array adjustments = {Adjustment{2, 1, 100}};
  const Drawn drawn =
      draw_by_sorting(logits, {.temperature = 3, .top_logprobs = 1, .adjustments = adjustments});
  EXPECT_EQ(drawn.token, 2);
  EXPECT_FLOAT_EQ(drawn.logprob, std::log(0.1F));
  EXPECT_THAT(drawn.top[0], FieldsAre(1, FloatEq(std::log(0.7F))));
}

TEST(Penalties, CountOutputButRepetitionAlsoThePrompt) {
  const protocol::Sampling sampling{.presence_penalty = 0.5F,
                                    .frequency_penalty = 0.25F,
                                    .repetition_penalty = 2,
                                    .logit_bias = {{7, 10}, {9, -1}}};
  Penalties penalties(sampling, std::array{1, 7, 1});
  for (const Token token : {7, 3, 7}) {
    penalties.add_output(token);
  }
  EXPECT_THAT(penalties.adjustments(),
              testing::UnorderedElementsAre(FieldsAre(1, 2, 0), FieldsAre(3, 2, -0.75F),
                                            FieldsAre(7, 2, 9), FieldsAre(9, 1, -1)));
}

}  // namespace
}  // namespace headgate::engine
