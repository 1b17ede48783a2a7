// Breaks each barrier, each wait and each tensor-core fragment of the real kernels, one line at a
// time, and demands that a comparison with the reference fails.
#include "tests/engines/cuda/twin/sabotage.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "engines/common/cuda/device.h"
#include "engines/common/device/checks.h"

namespace headgate::engine {
namespace {

using twin::Sabotage;

// Between them they run every kernel, with several warps, tiles, pages and chunks.
std::vector<Check> witnesses() {
  const Layout layout = symmetric_layout(4);
  return {linear_check({{70, 72, layout}, 20}, layout),
          linear_check({{128, 512, bf16_layout}, 8}, bf16_layout),
          attention_check({3, 1, 32, 32}, false, {{100}}, 300),
          delta_net_check({1, 2, 64, 32, 4}, {{100, 3}, {1, 1}}),
          experts_check({{32, 64, bf16_layout}, 12}, {.count = 70, .active = 8, .width = 32}),
          sample_check(1000, 1)};
}

bool passes(const Check& check) {
  return measure_error(check, *cuda::open_device(0)) <= check.tolerance;
}

// A broken kernel may also fault or crash, so this runs in a process of its own. A race need not
// show in every order of threads, and each round has a new one.
void die_if_noticed(const std::vector<Check>& checks, const Sabotage& sabotage) {
  constexpr int rounds = 64;
  twin::active_sabotage = &sabotage;
  for (int round = 0; round < rounds; ++round) {
    if (!std::ranges::all_of(checks, passes)) {
      std::_Exit(1);
    }
  }
}

class SabotageDeathTest : public testing::TestWithParam<Sabotage::Kind> {};

TEST_P(SabotageDeathTest, EveryBrokenLineFailsACheck) {
  std::map<Sabotage, std::vector<Check>> lines;
  for (const Check& check : witnesses()) {
    std::set<Sabotage> reached;
    twin::sabotage_survey = &reached;
    const bool sound = passes(check);
    twin::sabotage_survey = nullptr;
    ASSERT_TRUE(sound) << check.name;
    for (const Sabotage& sabotage : reached) {
      if (sabotage.kind == GetParam()) {
        lines[sabotage].push_back(check);
      }
    }
  }
  ASSERT_FALSE(lines.empty());
  RecordProperty("lines", static_cast<int>(lines.size()));
  for (const auto& [sabotage, checks] : lines) {
    EXPECT_DEATH(die_if_noticed(checks, sabotage), "") << sabotage.file << ":" << sabotage.line;
  }
}

constexpr std::array kind_names = {"Barrier", "Wait", "Fragment"};

INSTANTIATE_TEST_SUITE_P(Kernels, SabotageDeathTest,
                         testing::Values(Sabotage::barrier, Sabotage::wait, Sabotage::fragment),
                         [](const auto& info) { return kind_names[info.param]; });

}  // namespace
}  // namespace headgate::engine
