#include "engines/common/cpu/thread_pool.h"

#include <gmock/gmock.h>

#include <bit>
#include <chrono>
#include <optional>
#include <random>

#include "tests/folder.h"

namespace headgate::engine::cpu {
namespace {

using namespace std::chrono_literals;

class Board : public testing::Test {
 protected:
  // A claim lapses after 2 s, so what the machine held up for that long is run again.
  auto while_claims_last(auto attempt) const {
    for (;;) {
      std::filesystem::remove(path);
      const auto start = std::chrono::steady_clock::now();
      auto result = attempt();
      if (std::chrono::steady_clock::now() - start < 2s) {
        return result;
      }
    }
  }

  const Folder folder;
  const std::filesystem::path path = folder / "board";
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
  const auto shares = while_claims_last([this] {
    CoreShare first(path);
    CoreShare second(path);
    std::vector cores{first.begin_work(7), second.begin_work(7), first.begin_work(7),
                      first.begin_work(1)};
    second.end_work();
    std::this_thread::sleep_for(20ms);
    cores.push_back(first.begin_work(7));
    return cores;
  });
  EXPECT_THAT(shares, testing::ElementsAre(7, 3, 4, 1, 7));
}

// The threads that a loop uses, if each of its tasks gives the others time to start.
int threads_used(ThreadPool& pool) {
  std::atomic<int> started = 0;
  std::atomic<unsigned> used = 0;
  pool.for_each(pool.size(), [&](int /*index*/, int thread) {
    used |= 1U << thread;
    ++started;
    for (int turn = 0; started < pool.size() && turn < 200; ++turn) {
      std::this_thread::sleep_for(1ms);
    }
  });
  return std::popcount(used.load());
}

TEST_F(Board, RanksSplitTheirEnginesThreadsAndCountAsOneEngine) {
  EXPECT_EQ(ThreadPool(5, path, 0, 2).size(), 3);
  EXPECT_EQ(ThreadPool(5, path, 1, 2).size(), 2);
  EXPECT_EQ(ThreadPool(2, {}, 2, 3).size(), 1);
  const auto [other_cores, own_threads] = while_claims_last([this] {
    CoreShare other(path);
    ThreadPool first(5, path, 0, 2);
    ThreadPool second(5, path, 1, 2);
    int cores = 0;
    first.for_each(
        1, [&](int, int) { second.for_each(1, [&](int, int) { cores = other.begin_work(12); }); });
    return std::pair(cores, threads_used(first));
  });
  EXPECT_EQ(other_cores, 6);
  EXPECT_EQ(own_threads, 1);  // the other engine is busy by then, and takes three of the five
}

TEST_F(Board, AFailureToOpenItGivesTheCause) {
  EXPECT_THAT([&] { const CoreShare share(folder / "absent/board"); },
              testing::ThrowsMessage<std::system_error>(testing::HasSubstr("No such file")));
}

TEST_F(Board, ARestartedEngineTakesOverItsSlot) {
  for (int restart = 0; restart < 40; ++restart) {
    EXPECT_EQ(CoreShare(path).begin_work(8), 8);
  }
}

}  // namespace
}  // namespace headgate::engine::cpu
