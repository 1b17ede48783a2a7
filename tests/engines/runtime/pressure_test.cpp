// Whatever memory does, no answer changes.
#include <gtest/gtest.h>

#include <random>

#include "engines/common/model/random.h"
#include "engines/tp-general/ranks.h"
#include "tests/engines/device/forwarding_device.h"
#include "tests/engines/device/tiny_models.h"
#include "tests/engines/runtime/four_ways.h"
#include "tests/engines/runtime/tiny_language.h"
#include "tests/engines/speculation/tiny_drafters.h"

namespace headgate::engine {
namespace {

using protocol::Generate;

// A copy aside spoils its target at once, and fills it as late as it may.
class LateCopies final : public ForwardingDevice {
 public:
  LateCopies() : ForwardingDevice(open_reference_device()) {}

  void copy_aside(void* to, const void* from, std::size_t bytes) override {
    upload(to, std::vector(bytes, std::byte{0x55}));
    copies_.emplace_back([=, this] { copy(to, from, bytes); });
  }

  void join_aside() override {
    for (; !copies_.empty(); copies_.pop_back()) {
      copies_.back()();
    }
  }

 private:
  std::vector<std::function<void()>> copies_;
};

std::unique_ptr<Device> open_late_copies() {
  return std::make_unique<LateCopies>();
}

std::unique_ptr<Ranks> load_two_ranks(const Program& program, const Capacity& capacity) {
  RankOptions options = rank_options({"cpu", "cpu"});
  options.open = [](int /*rank*/) { return open_late_copies(); };
  return several_devices(options)->load(program, capacity);
}

class UnderPressure : public testing::TestWithParam<ModelSpec (*)()> {
 protected:
  const RandomWeights weights{GetParam()(), bf16_layout, 1};
};

INSTANTIATE_TEST_SUITE_P(Tiny, UnderPressure, testing::Values(tiny_dense, tiny_hybrid));

void expect_the_same_four_ways(const ModelWeights& weights, const Setting& setting) {
  for (const FourWays& ways :
       serve_four_ways(weights, setting, {request_of(1, 200), request_of(2, 205)})) {
    ASSERT_EQ(ways.cold.tokens.size(), 12);
    for (const Answer* answer : {&ways.cached, &ways.restored, &ways.preempted}) {
      EXPECT_EQ(answer->tokens, ways.cold.tokens);
      EXPECT_EQ(answer->logprobs, ways.cold.logprobs);
    }
  }
}

TEST_P(UnderPressure, AnAnswerIsTheSameColdCachedRestoredAndPreempted) {
  expect_the_same_four_ways(weights,
                            {.overlap = true, .open = open_late_copies, .host_bytes = 1 << 20});
}

TEST(HostPool, ReachesEveryRank) {
  const RandomWeights weights(tiny_hybrid(), bf16_layout, 1);
  expect_the_same_four_ways(weights, {.ranks = load_two_ranks, .host_bytes = 1 << 20});
}

TEST(HostPool, HoldsTheDraftersPagesToo) {
  const RandomWeights weights(tiny_dense(), bf16_layout, 1);
  const auto drafter = tiny_drafter(weights, DrafterKind::mtp);
  const std::size_t layer = page_bytes(weights.spec().attention);
  const Rig rig(weights, {.tentative_rows = 8, .drafter = drafter.get(), .host_bytes = 30 * layer});
  EXPECT_EQ(rig.engine.scheduler().cache().census().pages.host, 10);  // two layers and the head's
}

// Requests that share prefixes and continue each other, over so few tokens that look-up drafts.
// Some have a grammar, or a thinking budget, or both.
class Arrivals {
 public:
  explicit Arrivals(unsigned seed) : random_(seed) {}

  int below(std::size_t bound) { return static_cast<int>(random_() % bound); }

  Generate next(unsigned id, Rig& rig) {
    Generate request = request_of(id, 0, 1 + below(40));
    if (!sent.empty() && below(4) > 0) {
      const auto& [earlier_id, earlier] = *std::next(sent.begin(), below(sent.size()));
      const std::vector<Token>& answer = rig.answers[earlier_id].tokens;
      request.prompt = earlier.prompt;
      request.prompt.insert(request.prompt.end(), answer.begin(), answer.end());
      const std::size_t length = std::min<std::size_t>(request.prompt.size(), 110);
      request.prompt.resize(below(3) == 0 ? below(length) : length);
    }
    std::generate_n(std::back_inserter(request.prompt), 1 + below(40), [&] { return below(3); });
    request.sampling.logit_bias = {{0, 12}, {1, 12}, {2, 10}};
    request.sampling.frequency_penalty = below(2) == 0 ? 0 : 0.05F;
    request.ignore_eos = below(3) > 0;
    request.grammar = id % 3 == 0 ? list_grammar() : "";
    if (id % 4 == 2) {
      request.thinking = {.end = "</think>", .budget = id};
    }
    request.request_class = below(2) == 0 ? RequestClass::chat : RequestClass::agent;
    request.cache_salt = below(6) == 0 ? 1 : 0;
    request.save_points = {below(60), static_cast<int>(request.prompt.size()) - below(3)};
    return sent[id] = request;
  }

  std::map<protocol::RequestId, Generate> sent;

 private:
  std::mt19937 random_;
};

TEST_P(UnderPressure, ArrivalsAndCancellationsChangeNoAnswerAndLoseNoMemory) {
  const std::array drafters = {tiny_drafter(weights, DrafterKind::mtp),
                               tiny_drafter(weights, DrafterKind::dflash2)};
  std::int64_t preemptions = 0;
  std::int64_t restored = 0;
  std::int64_t accepted = 0;
  for (unsigned seed = 0; seed < 8; ++seed) {
    // Ranks round differently, so the answers to match come from as many.
    const decltype(Setting::ranks) ranks = seed >= 6 ? load_two_ranks : nullptr;
    Rig alone(weights, {.stop_tokens = {end_of_turn}, .ranks = ranks});
    alone.engine.receive(tiny_vocabulary());
    Arrivals arrivals(seed);
    Rig rig(weights, {.chunk = 20,
                      .concurrency = 2 + arrivals.below(3),
                      .pages = seed == 0 ? 16 : 6 + arrivals.below(3),
                      .context = 192,
                      .stop_tokens = {end_of_turn},
                      .overlap = seed != 1,
                      .tentative_rows = seed == 2 ? 0 : 12,
                      .drafter = seed >= 4 ? drafters[seed % 2].get() : nullptr,
                      .open = open_late_copies,
                      .ranks = ranks,
                      .host_bytes = seed == 3 ? 0U : 100'000U << seed});
    rig.engine.receive(tiny_vocabulary());
    const Scheduler& scheduler = rig.engine.scheduler();
    const PrefixCache::Census all = scheduler.cache().census();
    for (unsigned id = 1; id <= 20; ++id) {
      rig.engine.receive(arrivals.next(id, rig));
      for (int steps = arrivals.below(7); steps > 0; --steps) {
        rig.step();
      }
      if (const unsigned victim = id - arrivals.below(12) * 2; arrivals.sent.erase(victim) > 0) {
        rig.engine.receive(protocol::Cancel{victim});
      }
    }
    rig.drain();
    EXPECT_EQ(scheduler.cache().available_pages(), all.pages.device);
    EXPECT_EQ(scheduler.cache().census(), all);
    for (auto& [id, request] : arrivals.sent) {
      request.cache_salt = 100 * seed + id;
      const Answer expected = alone.serve(request);
      EXPECT_TRUE(rig.answers[id].finish) << "seed " << seed << ", request " << id;
      EXPECT_EQ(rig.answers[id].tokens, expected.tokens) << "seed " << seed << ", request " << id;
      EXPECT_EQ(rig.answers[id].logprobs, expected.logprobs);
    }
    preemptions += scheduler.preemptions();
    restored += scheduler.cache().restored_pages();
    accepted += rig.draft_counts().accepted;
  }
  EXPECT_GT(preemptions, 5);
  EXPECT_GT(restored, 5);
  EXPECT_GT(accepted, 20);
}

}  // namespace
}  // namespace headgate::engine
