// Drafts change when tokens come, and never which.
#include <gmock/gmock.h>

#include <cmath>

#include "engines/common/cpu/device.h"
#include "engines/common/model/random.h"
#include "tests/engines/device/forwarding_device.h"
#include "tests/engines/device/tiny_models.h"
#include "tests/engines/runtime/rig.h"

namespace headgate::engine {
namespace {

using protocol::Generate;

constexpr int letters = 3;

// Prompt and output are made of a few tokens only, so look-up always has a draft, and many are
// wrong.
Generate babble(unsigned id, int length, int max_tokens, float temperature) {
  Generate request = request_of(id, length, max_tokens);
  request.prompt = random_tokens(length, letters, id);
  request.sampling = {.temperature = temperature, .frequency_penalty = 0.3F, .seed = id};
  for (Token token = 0; token < letters; ++token) {
    request.sampling.logit_bias.push_back({token, 100});
  }
  return request;
}

struct Verified {
  ModelSpec (*spec)();
  bool overlap;
  bool on_cpu;
};

class Verification : public testing::TestWithParam<Verified> {
 protected:
  static Setting plain(Setting setting = {}) {
    if (GetParam().on_cpu) {
      setting.open = [] { return open_cpu_device({.threads = 1}); };
    }
    return setting;
  }

  static Setting speculating(Setting setting = {}) {
    setting.overlap = GetParam().overlap;
    setting.tentative_rows = max_verified_rows;
    return plain(std::move(setting));
  }

  const RandomWeights weights{GetParam().spec(), symmetric_layout(8), 1};
};

INSTANTIATE_TEST_SUITE_P(Tiny, Verification,
                         testing::Values(Verified{tiny_dense, false, false},
                                         Verified{tiny_dense, true, true},
                                         Verified{tiny_hybrid, true, false},
                                         Verified{tiny_hybrid, false, true},
                                         Verified{tiny_experts, true, false}));

// Drafts are rejected at page edges too, and the second turn reuses those pages and the saved
// state.
TEST_P(Verification, OutputEqualsThatWithoutDraftsAlsoFromTheCache) {
  for (const float temperature : {0.0F, 0.7F}) {
    Rig with(weights, speculating());
    Rig without(weights, plain());
    Generate request = babble(1, 29, 80, temperature);
    for (int turn = 0; turn < 2; ++turn) {
      const Answer expected = without.serve(request);
      const Answer got = with.serve(request);
      EXPECT_EQ(got.tokens, expected.tokens);
      EXPECT_EQ(got.logprobs, expected.logprobs);
      EXPECT_EQ(got.cached_tokens, turn * (29 + 79));
      if (!GetParam().on_cpu) {
        EXPECT_EQ(got.tokens, Rig(weights, plain()).serve(request).tokens);
      }
      request.prompt.insert(request.prompt.end(), got.tokens.begin(), got.tokens.end());
      request.prompt.push_back(1);
    }
    const auto [verified, accepted] = with.draft_counts();
    EXPECT_GT(accepted, 5);
    EXPECT_GT(verified - accepted, 5);
  }
}

TEST_P(Verification, StreamsAndPromptsShareSteps) {
  Rig with(weights, speculating({.chunk = 16}));
  Rig without(weights, plain({.chunk = 16}));
  for (unsigned id = 1; id <= 5; ++id) {
    with.engine.receive(babble(id, 16, 30, 0.5F));
  }
  with.drain();
  for (unsigned id = 1; id <= 5; ++id) {
    EXPECT_EQ(with.answers[id].tokens, without.serve(babble(id, 16, 30, 0.5F)).tokens);
  }
  EXPECT_GT(with.draft_counts().accepted, 0);
}

TEST_P(Verification, NothingIsEmittedPastTheLimitOrTheContext) {
  Rig rig(weights, speculating({.context = 100}));
  for (const int limit : {1, 2, 3, 4, 20, 39, 40, 41, 1000}) {
    const Answer answer = rig.serve(recital({0, 1, 2}, limit));
    const std::vector<Token> cycle = recital({0, 1, 2}, 1).prompt;
    EXPECT_EQ(answer.tokens, std::vector(cycle.begin(), cycle.begin() + std::min(limit, 40)));
    EXPECT_EQ(answer.finish, protocol::Finish::length);
  }
  EXPECT_GT(rig.draft_counts().accepted, 120);
  EXPECT_EQ(rig.draft_counts().accepted, rig.draft_counts().verified);
}

// The drafts go on past the stop token, and are right there too.
TEST_P(Verification, AStopAmongTheDraftsEndsTheOutputAndTheSavedState) {
  Rig rig(weights, speculating({.stop_tokens = {2}}));
  Generate request = recital({0, 1, 2}, 100);
  const Answer answer = rig.serve(request);
  EXPECT_THAT(answer.tokens, testing::ElementsAre(0, 1, 2));
  EXPECT_EQ(answer.finish, protocol::Finish::stop);

  request = babble(2, 1, 5, 1);
  request.ignore_eos = true;
  request.prompt = recital({0, 1, 2}, 1).prompt;
  request.prompt.insert(request.prompt.end(), {0, 1, 2, 7, 8});
  const Answer next = rig.serve(request);
  EXPECT_THAT(next.cached_tokens, testing::AnyOf(62, 63));
  EXPECT_NEAR(next.logprobs[0].chosen, Rig(weights, plain()).serve(request).logprobs[0].chosen,
              GetParam().on_cpu ? 0.02 : 0);
}

TEST_P(Verification, ALimitOrAStopInsideOneStepEndsTheAnswerAsWithoutDrafts) {
  Rig with(weights, speculating({.stop_tokens = {2}}));
  Rig without(weights, plain({.stop_tokens = {2}}));
  for (int limit = 1; limit <= 6; ++limit) {
    const std::vector<Token> cycle = {0, 1, 2, 3, 4};
    const Answer answer = with.serve(recital(cycle, limit));
    EXPECT_EQ(answer.tokens, std::vector(cycle.begin(), cycle.begin() + std::min(limit, 3)));
    EXPECT_EQ(answer.finish, limit < 3 ? protocol::Finish::length : protocol::Finish::stop);
    EXPECT_EQ(answer.bursts.size(), std::min(limit, 2));
    const Answer expected = without.serve(recital(cycle, limit));
    EXPECT_EQ(answer.tokens, expected.tokens);
    EXPECT_EQ(answer.finish, expected.finish);
  }
}

// Lets a first draft stand in one case of eight, whatever was drawn.
class Lenient final : public ForwardingDevice {
 public:
  Lenient() : ForwardingDevice(open_reference_device()) {}

  using ForwardingDevice::run;
  void run(const Accept& op) override {
    for (const Verdict& verdict : op.verdicts) {
      if (verdict.drafts > 0 && ++seen_ % 8 == 0) {
        verdict.cursor->drawn[0] = verdict.cursor->tokens[1];
      }
    }
    ForwardingDevice::run(op);
  }

 private:
  int seen_ = 0;
};

class SampledOutput : public testing::Test {
 protected:
  static constexpr int length = 3;
  static constexpr int outcomes = letters * letters * letters;
  static constexpr float temperature = 2;

  // By the chain rule, from the model's logits and the definition of the penalty.
  double probability(int outcome) const {
    std::vector<Token> tokens = request.prompt;
    double probability = 1;
    std::array<int, letters> counts{};
    for (int index = 0; index < length; ++index, outcome /= letters) {
      const auto all = logits_of(*open_reference_device(), weights, tokens, 64, 0);
      const auto logits = std::span(all).last(weights.spec().vocabulary);
      const auto weight = [&](Token token) {
        return std::exp((logits[token] - 0.3 * counts[token]) / temperature);
      };
      const Token token = outcome % letters;
      probability *= weight(token) / (weight(0) + weight(1) + weight(2));
      tokens.push_back(token);
      ++counts[token];
    }
    return probability;
  }

  // With 26 degrees of freedom, a sound engine passes 61 once in 10,000 tries.
  double pearson_statistic(std::function<std::unique_ptr<Device>()> open) {
    constexpr int runs = 2000;
    Rig rig(weights, {.tentative_rows = max_verified_rows, .open = std::move(open)});
    std::array<int, outcomes> counts{};
    for (int run = 0; run < runs; ++run) {
      request.sampling.seed = run;
      const std::vector<Token> tokens = rig.serve(request).tokens;
      ++counts.at(tokens[0] + letters * (tokens[1] + letters * tokens[2]));
    }
    EXPECT_GT(rig.draft_counts().verified, runs / 2);
    double statistic = 0;
    for (int outcome = 0; outcome < outcomes; ++outcome) {
      const double expected = runs * probability(outcome);
      statistic += std::pow(counts[outcome] - expected, 2) / expected;
    }
    return statistic;
  }

  static ModelSpec smallest() {
    ModelSpec spec = tiny_dense();
    spec.vocabulary = 8;
    spec.hidden = spec.dense_width = 32;
    spec.attention.heads = 1;
    spec.layers.resize(1);
    return spec;
  }

  const RandomWeights weights{smallest(), bf16_layout, 1};
  Generate request = babble(1, 24, length, temperature);
};

TEST_F(SampledOutput, KeepsTheModelsDistribution) {
  EXPECT_LT(pearson_statistic(open_reference_device), 61);
}

TEST_F(SampledOutput, LosesItWhenTheRuleIsBent) {
  EXPECT_GT(pearson_statistic([] { return std::make_unique<Lenient>(); }), 61);
}

}  // namespace
}  // namespace headgate::engine
