#include "engines/common/cpu/thread_pool.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <chrono>
#include <optional>
#include <random>

namespace headgate::engine::cpu {
namespace {

using namespace std::chrono_literals;

class Board : public testing::Test {
 protected:
  ~Board() override { std::filesystem::remove(path); }

  const std::filesystem::path path =
      testing::TempDir() + "headgate-cores-" + std::to_string(getpid());
};

TEST(ThreadPool, RunsEveryTaskOnceWhetherItsThreadsSpinOrSleep) {
  ThreadPool pool(4, {});
  std::mt19937 random(1);
  for (int loop = 0; loop < 3000; ++loop) {
    std::vector<int> runs(random() % 40);
    pool.for_each(static_cast<int>(runs.size()), [&](int index, int /*thread*/) { ++runs[index]; });
    ASSERT_THAT(runs, testing::Each(1));
    if (loop % 300 == 0) {
      std::this_thread::sleep_for(3ms);
    }
  }
}

TEST(ThreadPool, WakesThreadsThatHaveGoneToSleep) {
  ThreadPool pool(3, {});
  std::this_thread::sleep_for(20ms);
  // Each task ends only when all three have started, so each needs a thread of its own.
  std::atomic<int> started = 0;
  std::vector<int> threads(3);
  pool.for_each(3, [&](int index, int thread) {
    threads[index] = thread;
    for (++started; started < 3;) {
      std::this_thread::yield();
    }
  });
  EXPECT_THAT(threads, testing::UnorderedElementsAre(0, 1, 2));
}

TEST_F(Board, EnginesSplitTheCoresOnlyWhileBothAreBusy) {
  CoreShare first(path);
  CoreShare second(path);
  EXPECT_EQ(first.begin_work(7), 7);
  EXPECT_EQ(second.begin_work(7), 3);
  EXPECT_EQ(first.begin_work(7), 4);
  EXPECT_EQ(first.begin_work(1), 1);
  second.end_work();
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(first.begin_work(7), 7);
}

TEST_F(Board, ARestartedEngineTakesOverItsSlot) {
  for (int restart = 0; restart < 40; ++restart) {
    EXPECT_EQ(CoreShare(path).begin_work(8), 8);
  }
}

}  // namespace
}  // namespace headgate::engine::cpu
