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

engine::Card card(int ordinal, std::size_t gibibytes, double bandwidth) {
  return {ordinal, "card", gibibytes * gibibyte, gibibytes * gibibyte, 86, bandwidth};
}

Plan plan_27b(const std::vector<engine::Card>& cards, std::size_t host_gibibytes = 128) {
  const engine::RandomWeights weights(engine::real_shapes().at("qwen3.8-27b"),
                                      engine::symmetric_layout(4), 1);
  return make_plan({.model = "m", .checkpoint = "/models/m"}, weights, cards,
                   host_gibibytes * gibibyte);
}

std::vector<std::string> places(const Plan& plan) {
  std::vector<std::string> result(plan.engines.size());
  std::ranges::transform(plan.engines, result.begin(), [](const config::Engine& engine) {
    return engine.name + " " + engine.devices.at(0);
  });
  return result;
}

TEST(Plan, WithNoCardBothEnginesShareTheCpu) {
  EXPECT_THAT(places(plan_27b({})), ElementsAre("fast-single cpu", "tp-general cpu"));
}

TEST(Plan, MemoryForOneCopyOfTheWeightsGivesOneEngine) {
  EXPECT_THAT(places(plan_27b({}, 23)), ElementsAre("fast-single cpu"));
}

TEST(Plan, MoreMemoryNeverLeavesAnAgentWithoutContext) {
  for (std::size_t gibibytes = 30; gibibytes < 100; gibibytes += 2) {
    EXPECT_GE(plan_27b({}, gibibytes).engines.back().context, 32768) << gibibytes;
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

TEST(Plan, CardsThatAreAllTooSmallAreAnErrorAndNotASlowSurprise) {
  EXPECT_THAT([] { plan_27b({card(0, 8, 400)}); },
              testing::ThrowsMessage<engine::DoesNotFit>(HasSubstr("--cpu")));
}

}  // namespace
}  // namespace headgate::cli
