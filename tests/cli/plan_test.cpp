#include "cli/plan.h"

#include <gmock/gmock.h>

#include "engines/common/model/random.h"
#include "engines/common/runtime/memory_plan.h"
#include "tests/engines/device/real_shapes.h"

namespace headgate::cli {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::size_t gibibyte = std::size_t{1} << 30;

engine::Card card(int ordinal, std::size_t gibibytes, double bandwidth = 900) {
  return {ordinal, "card", gibibytes * gibibyte, gibibytes * gibibyte, 86, bandwidth};
}

Plan plan_27b(const std::vector<engine::Card>& cards, std::size_t host_gibibytes = 128,
              const PlanRequest& request = {}) {
  engine::ModelSpec spec = engine::real_shapes().at("qwen3.8-27b");
  if (request.settings.kv_cache_q8) {
    spec.attention.cache = engine::CacheType::i8;
  }
  const engine::RandomWeights weights(spec, engine::symmetric_layout(4), 1);
  return make_plan(request, {weights}, cards, host_gibibytes * gibibyte);
}

std::vector<std::string> places(const Plan& plan) {
  std::vector<std::string> result;
  for (const config::Engine& engine : plan.engines) {
    result.push_back(engine.name);
    for (const std::string& device : engine.devices) {
      result.back() += " " + device;
    }
  }
  return result;
}

TEST(Plan, WithNoCardBothEnginesShareTheCpu) {
  EXPECT_THAT(places(plan_27b({})), ElementsAre("fast-single cpu", "tp-general cpu"));
}

TEST(Plan, MemoryForOneCopyOfTheWeightsGivesOneEngine) {
  EXPECT_THAT(places(plan_27b({}, 23)), ElementsAre("fast-single cpu"));
}

TEST(Plan, MoreMemoryNeverLeavesAnAgentWithoutContext) {
  for (std::size_t gibibytes = 30; gibibytes < 100; gibibytes += 7) {
    EXPECT_GE(plan_27b({}, gibibytes).engines.back().settings.context, 32768) << gibibytes;
  }
}

TEST(Plan, ACardThatIsTooOldGetsNoEngine) {
  std::vector cards = {card(0, 32, 900), card(1, 24, 400)};
  cards[0].compute_capability = 70;
  EXPECT_THAT(places(plan_27b(cards)), ElementsAre("fast-single cuda:1"));
}

TEST(Plan, OneCardGetsFastSingle) {
  EXPECT_THAT(places(plan_27b({card(0, 24, 900)})), ElementsAre("fast-single cuda:0"));
}

TEST(Plan, FastSingleGetsTheFastestCardThatHoldsTheModel) {
  const Plan plan = plan_27b({card(0, 24, 900), card(1, 12, 2000), card(2, 24, 1000)});
  EXPECT_THAT(places(plan), ElementsAre("fast-single cuda:2", "tp-general cuda:0"));
  EXPECT_THAT(plan.text, HasSubstr("On cuda:1 (card), the model does not fit"));
}

TEST(Plan, TwoLikeCardsAreJoinedOnlyIfNeitherHoldsALongContext) {
  const std::vector cards = {card(0, 24), card(1, 24)};
  const Plan plan = plan_27b(cards);
  EXPECT_THAT(places(plan), ElementsAre("tp-general cuda:0 cuda:1"));
  EXPECT_THAT(plan.text,
              HasSubstr("a context of 262144 tokens\nWith --plan split:\n  fast-single"));

  const auto split = ElementsAre("fast-single cuda:0", "tp-general cuda:1");
  EXPECT_THAT(places(plan_27b(cards, 128, {.plan = "split"})), split);
  EXPECT_THAT(places(plan_27b(cards, 128, {.settings = {.kv_cache_q8 = true}})), split);
  EXPECT_THAT(places(plan_27b(cards, 128, {.settings = {.context = 8192}})), split);
  EXPECT_THAT(places(plan_27b({card(0, 24), card(1, 22)})), split);
  EXPECT_THAT(places(plan_27b({card(0, 48), card(1, 48)})), split);
}

TEST(Plan, TpGeneralGetsTheLargestGroupOfLikeCardsThatIsLeft) {
  const std::vector cards = {card(0, 16), card(1, 32, 1800), card(2, 24), card(3, 16), card(4, 16)};
  const Plan plan = plan_27b(cards);
  EXPECT_THAT(places(plan), ElementsAre("fast-single cuda:1", "tp-general cuda:0 cuda:3 cuda:4"));
  EXPECT_THAT(plan.text, HasSubstr("cuda:2 (card) is not used"));
}

TEST(Plan, CardsThatHoldTheModelOnlyTogetherAreJoined) {
  EXPECT_THAT(places(plan_27b({card(0, 12), card(1, 12), card(2, 12)})),
              ElementsAre("tp-general cuda:0 cuda:1 cuda:2"));
}

TEST(Plan, JoinedIsOneTpGeneralOnAnyHardware) {
  const PlanRequest joined{.plan = "joined"};
  EXPECT_THAT(places(plan_27b({}, 128, joined)), ElementsAre("tp-general cpu"));
  EXPECT_THAT(places(plan_27b({card(0, 48)}, 128, joined)), ElementsAre("tp-general cuda:0"));
  EXPECT_THAT(places(plan_27b({card(0, 48), card(1, 48)}, 128, joined)),
              ElementsAre("tp-general cuda:0 cuda:1"));
}

TEST(Plan, ABoxGetsOneEngine) {
  const PlanRequest one{.plan = "one"};
  const std::vector like = {card(0, 48), card(1, 48)};
  EXPECT_THAT(places(plan_27b({}, 128, one)), ElementsAre("tp-general cpu"));
  EXPECT_THAT(places(plan_27b(like, 128, one)), ElementsAre("tp-general cuda:0 cuda:1"));
  const Plan unlike = plan_27b({card(0, 24), card(1, 32, 1800)}, 128, one);
  EXPECT_THAT(places(unlike), ElementsAre("fast-single cuda:1"));
  EXPECT_THAT(unlike.text, HasSubstr("cuda:0 (card) is not used: another `headgate engine`"));

  const PlanRequest fast{.plan = "fast-single"};
  EXPECT_THAT(places(plan_27b({}, 128, fast)), ElementsAre("fast-single cpu"));
  EXPECT_THAT(places(plan_27b(like, 128, fast)), ElementsAre("fast-single cuda:0"));
  EXPECT_THAT(places(plan_27b({card(0, 24)}, 128, {.plan = "tp-general"})),
              ElementsAre("tp-general cuda:0"));
}

TEST(Plan, OffersTheEightBitCacheOnlyWhereItGivesMoreContext) {
  EXPECT_THAT(plan_27b({card(0, 24)}).text, HasSubstr("--kv-cache q8"));
  EXPECT_THAT(plan_27b({card(0, 48)}).text, testing::Not(HasSubstr("--kv-cache q8")));
}

TEST(Plan, CardsThatAreAllTooSmallAreAnErrorAndNotASlowSurprise) {
  EXPECT_THAT([] { plan_27b({card(0, 8, 400)}); },
              testing::ThrowsMessage<engine::DoesNotFit>(HasSubstr("--cpu")));
}

config::Engine caching(std::vector<std::string> devices, std::size_t gibibytes) {
  return {.devices = std::move(devices), .settings = {.host_cache = gibibytes * gibibyte}};
}

void expect_caches_take(const std::vector<config::Engine>& engines, std::size_t gibibytes) {
  EXPECT_NO_THROW(check_host_caches(engines, gibibytes * gibibyte));
  EXPECT_THROW(check_host_caches(engines, gibibytes * gibibyte - 1), engine::DoesNotFit);
}

TEST(HostCaches, TheLargestSetThatCanBeLoadedAtOnceCounts) {
  for (const auto& [joined, most] : {std::pair{10, 16}, {20, 20}}) {
    expect_caches_take(
        {caching({"cuda:0", "cuda:1"}, joined), caching({"cuda:0"}, 8), caching({"cuda:1"}, 8)},
        most);
  }
}

TEST(HostCaches, ManyModelsOnManyCardsCountOneForEachCard) {
  std::vector<config::Engine> engines;
  for (std::size_t gibibytes = 1; gibibytes <= 20; ++gibibytes) {
    for (int ordinal = 0; ordinal < 16; ++ordinal) {
      engines.push_back(caching({device_of(card(ordinal, 24))}, gibibytes));
    }
  }
  expect_caches_take(engines, std::size_t{16} * 20);
}

}  // namespace
}  // namespace headgate::cli
