#include "engines/common/cache/prefix_cache.h"

#include <gtest/gtest.h>

#include <climits>
#include <numeric>
#include <random>

#include "engines/common/device/operations.h"
#include "engines/protocol/blocks.h"

namespace headgate::engine {
namespace {

using Tokens = std::vector<Token>;

Tokens counting(int length, Token first = 0) {
  Tokens tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// Units whose contents a copy to the host spoils at once, and fills as late as it may.
template <class Contents>
struct Units {
  explicit Units(Extent extent) : device(extent.device), host(extent.host) {}

  void run(const Transfer& transfer) {
    using enum Transfer::Route;
    for (int index = 0; index < transfer.count; ++index) {
      const int from = transfer.from + index;
      const int to = transfer.to + index;
      if (transfer.route == to_host) {
        host.at(to) = {};
        aside.emplace_back(from, to);
      } else {
        device.at(to) = (transfer.route == from_host ? host : device).at(from);
      }
    }
  }

  void join() {
    for (; !aside.empty(); aside.pop_back()) {
      host[aside.back().second] = device.at(aside.back().first);
    }
  }

  std::vector<Contents> device;
  std::vector<Contents> host;
  std::vector<std::pair<int, int>> aside;
};

// Memory in which a page's entry, and a state, are a hash of the salt and the whole prefix that
// they were computed from: any wrong reuse shows.
class CacheRig {
 public:
  struct Running {
    PrefixCache::Lease lease;
    Tokens tokens;
    std::uint64_t salt = 0;
    int computed = 0;

    std::span<const Token> prefix() const { return std::span(tokens).first(computed); }
  };

  explicit CacheRig(Extent pages, Extent states = {})
      : cache({pages, states, [this](std::span<const Transfer> batch) { run(batch); }}, 2),
        pages_(pages),
        states_(states) {}

  std::optional<Running> start(const Tokens& tokens, std::uint64_t salt = 0,
                               const std::vector<int>& branches = {}) {
    const int expected = cache.cached_tokens(salt, tokens);
    auto lease = cache.acquire(salt, tokens, branches);
    if (!lease) {
      return std::nullopt;
    }
    EXPECT_EQ(lease->cached_tokens(), expected);
    return Running{std::move(*lease), tokens, salt, expected};
  }

  // States are saved at `points`, which lie inside the chunk.
  void compute(Running& running, int count, const std::vector<int>& points = {}) {
    cache.restore(running.lease, INT_MAX);
    ASSERT_TRUE(cache.grow(running.lease, running.computed + count));
    cache.plan_saves(running.lease, points);
    cache.plan_resume(running.lease);
    cache.evict_ahead();
    const SequenceStep step{
        .count = count, .state_slot = running.lease.state_slot(), .route = running.lease.route()};
    std::uint64_t hash = verify(running, step.leg(0).from_slot);
    for (int index = 0; index < step.leg_count(); ++index) {
      const Leg leg = step.leg(index);
      for (int row = 0; row < leg.count; ++row, ++running.computed) {
        hash = entry_of(running, running.computed) = next(hash, running.tokens[running.computed]);
      }
      if (cache.recurrent()) {
        states_.device[leg.to_slot] = hash;
      }
    }
    cache.publish(running.lease, running.prefix());
  }

  void finish(Running& running) {
    if (running.computed > running.lease.cached_tokens()) {
      verify(running, running.lease.state_slot());
    }
    cache.release(std::move(running.lease), running.prefix());
  }

  // Returns the tokens that were cached.
  int serve(const Tokens& tokens, const std::vector<int>& points = {}, std::uint64_t salt = 0) {
    Running running = start(tokens, salt, points).value();
    const int cached = running.computed;
    for (const int point : points) {
      if (point > running.computed) {
        compute(running, point - running.computed);
        cache.save(running.lease, running.prefix());
      }
    }
    compute(running, static_cast<int>(tokens.size()) - running.computed);
    finish(running);
    return cached;
  }

  int cached(Tokens tokens) const {
    tokens.push_back(-1);
    return cache.cached_tokens(0, tokens);
  }

  PrefixCache cache;
  std::vector<Transfer> log;

 private:
  static std::uint64_t next(std::uint64_t hash, Token token) {
    return (hash + token + 1) * 0x9E3779B97F4A7C15;
  }

  void run(std::span<const Transfer> batch) {
    for (const Transfer& transfer : batch) {
      log.push_back(transfer);
      if (transfer.route == Transfer::Route::join) {
        pages_.join();
        states_.join();
      } else if (transfer.unit == Unit::page) {
        pages_.run(transfer);
      } else {
        states_.run(transfer);
      }
    }
  }

  std::uint64_t& entry_of(const Running& running, int position) {
    return pages_.device[running.lease.pages()[position / page_tokens]][position % page_tokens];
  }

  std::uint64_t verify(const Running& running, int state_slot) {
    cache.flush();
    std::uint64_t hash = running.salt << 32;
    int wrong = 0;
    for (int position = 0; position < running.computed; ++position) {
      hash = next(hash, running.tokens[position]);
      wrong += entry_of(running, position) != hash ? 1 : 0;
    }
    EXPECT_EQ(wrong, 0);
    if (cache.recurrent() && running.computed > 0) {
      EXPECT_EQ(states_.device[state_slot], hash);
    }
    return hash;
  }

  Units<std::array<std::uint64_t, page_tokens>> pages_;
  Units<std::uint64_t> states_;
};

Tokens departing(int common, int length) {
  Tokens tokens = counting(length, 1000);
  std::iota(tokens.begin(), tokens.begin() + common, 0);
  return tokens;
}

TEST(PrefixCache, ResumesAtTheExactTokenWhereAPromptDeparts) {
  for (const int common : {0, 1, 31, 32, 33, 64, 75}) {
    CacheRig rig({20});
    EXPECT_EQ(rig.serve(counting(75)), 0);
    EXPECT_EQ(rig.serve(departing(common, 100)), common);
  }
}

TEST(PrefixCache, AlwaysComputesTheLastToken) {
  CacheRig rig({20});
  rig.serve(counting(64));
  EXPECT_EQ(rig.serve(counting(64)), 63);
}

TEST(PrefixCache, SaltsShareNothing) {
  CacheRig rig({20});
  rig.serve(counting(70), {}, 1);
  EXPECT_EQ(rig.serve(counting(71), {}, 2), 0);
  EXPECT_EQ(rig.serve(counting(71), {}, 1), 70);
}

TEST(PrefixCache, EvictsTheEndOfTheLeastRecentlyUsed) {
  CacheRig rig({7});
  rig.serve(counting(96, 100));
  rig.serve(counting(96, 200));
  rig.serve(counting(96, 100));
  rig.serve(counting(64, 300));
  EXPECT_EQ(rig.cache.cached_tokens(0, counting(97, 100)), 96);
  EXPECT_EQ(rig.cache.cached_tokens(0, counting(97, 200)), 64);
}

TEST(PrefixCache, RunningSequencesShareFullPages) {
  CacheRig rig({4});
  auto first = rig.start(counting(70)).value();
  rig.compute(first, 70);
  auto second = rig.start(departing(64, 90)).value();
  EXPECT_EQ(second.computed, 64);
  EXPECT_FALSE(rig.start(departing(64, 80)));
}

TEST(PrefixCache, RecurrentModelsResumeOnlyWhereStateWasSaved) {
  for (const auto& [common, cached] : {std::pair{39, 0}, {40, 40}, {99, 40}, {100, 100}}) {
    CacheRig rig({20}, {5});
    rig.serve(counting(100), {40});
    EXPECT_EQ(rig.serve(departing(common, 120)), cached) << common;
  }
}

TEST(PrefixCache, AStateIsCopiedForAResumeOnlyIfItsSlotIsTakenFirst) {
  for (const bool taken : {false, true}) {
    CacheRig rig({20}, {taken ? 2 : 3});
    rig.serve(counting(100));
    auto resumed = rig.start(counting(150)).value();
    auto other = rig.start(counting(50, 1000)).value();
    rig.compute(other, 50);
    rig.compute(resumed, 50);
    EXPECT_EQ(resumed.lease.cached_tokens(), 100);
    EXPECT_EQ(std::ranges::count(rig.log, Unit::state, &Transfer::unit), taken ? 1 : 0);
  }
}

TEST(PrefixCache, ALeaseThatNeverRanGivesBackTheStateThatItWasPromised) {
  CacheRig rig({20}, {3});
  rig.serve(counting(100));
  auto resumed = rig.start(counting(150)).value();
  rig.serve(counting(300, 1000));
  ASSERT_EQ(rig.cached(counting(100)), 0);
  rig.finish(resumed);
  EXPECT_EQ(rig.serve(counting(150)), 100);
}

TEST(CacheNews, StatesOfOneNameAreAnnouncedOnceAndLostWithTheLast) {
  using States = std::vector<protocol::SavedState>;
  const Tokens first = counting(70);
  const protocol::BlockHash block = protocol::hash_blocks(first, 0).at(0);
  CacheRig rig({20}, {3});
  rig.serve(first);
  EXPECT_EQ(rig.cache.take_change(),
            (protocol::CacheChange{.blocks_added = {block}, .states_added = {{block, 70}}}));
  rig.serve(departing(66, 70));
  EXPECT_FALSE(rig.cache.take_change());
  rig.serve(counting(200, 2000));
  EXPECT_EQ(rig.cache.take_change().value().states_removed, States());
  rig.serve(counting(200, 3000));
  EXPECT_EQ(rig.cache.take_change().value().states_removed, (States{{block, 70}}));
}

TEST(PrefixCache, ALongPrefixOutlivesShortOnesUntilTheyHaveCostAsMuch) {
  CacheRig rig({23});
  rig.serve(counting(640));
  Token topic = 1000;
  for (int work = 64; work + 64 < 640; work += 64) {
    rig.serve(counting(64, topic += 1000));
    ASSERT_EQ(rig.cached(counting(640)), 640);
  }
  for (int more = 0; more < 5; ++more) {
    rig.serve(counting(64, topic += 1000));
  }
  EXPECT_LT(rig.cached(counting(640)), 640);
}

TEST(PrefixCache, PagesThatLeadToNoStateGoFirst) {
  CacheRig rig({12}, {3});
  rig.serve(counting(64, 1000));
  rig.serve(counting(96, 2000));
  rig.serve(counting(128, 3000));  // takes the first one's state
  ASSERT_EQ(rig.cached(counting(64, 1000)), 0);
  auto running = rig.start(counting(160, 4000)).value();
  rig.compute(running, 160);
  EXPECT_EQ(rig.cached(counting(96, 2000)), 96);
  EXPECT_EQ(rig.cached(counting(128, 3000)), 128);
}

TEST(PrefixCache, TheStateAtABranchOutlivesThoseOfLaterTurns) {
  CacheRig rig({100}, {5});
  for (int turn = 1; turn <= 12; ++turn) {
    rig.serve(counting(1000 + 100 * turn), {1000, 990 + 100 * turn});
  }
  EXPECT_EQ(rig.cached(departing(1003, 1100)), 1000);
}

TEST(PrefixCache, AConversationLeavesOneTailBehindHoweverManyItsTurns) {
  CacheRig rig({12});
  rig.serve(counting(64, 1000));
  for (int length = 100; length <= 280; length += 10) {
    rig.serve(counting(length));
  }
  EXPECT_EQ(rig.cached(counting(64, 1000)), 64);
}

TEST(PrefixCache, ALeaseEvictsNoSoonerThanItComputes) {
  CacheRig rig({10});
  rig.serve(counting(288));
  auto running = rig.start(counting(320, 1000)).value();
  rig.compute(running, 64);
  rig.finish(running);
  EXPECT_EQ(rig.cached(counting(288)), 256);
}

TEST(HostPool, KeepsWhatIsEvictedUnderItsSaltAlone) {
  for (const Extent states : {Extent{}, Extent{2, 4}}) {
    CacheRig rig({10, 40}, states);
    rig.serve(counting(300), {}, 1);
    rig.serve(counting(320, 1000), {}, 1);
    EXPECT_EQ(rig.serve(counting(310), {}, 2), 0);
    EXPECT_EQ(rig.cache.restored_pages(), 0);
    EXPECT_EQ(rig.serve(counting(310), {}, 1), 300);
    EXPECT_EQ(rig.cache.restored_pages(), 9);
  }
}

TEST(HostPool, IsCreditedWithWhatTheDeviceAloneWouldHaveMissed) {
  const auto host_tokens = [](Extent states, int intruder) {
    CacheRig rig({12, 40}, states);
    rig.serve(counting(300));
    rig.serve(counting(intruder, 1000));
    const auto running = rig.start(counting(310)).value();
    EXPECT_EQ(running.lease.cached_tokens(), 300);
    return running.lease.host_tokens();
  };
  EXPECT_EQ(host_tokens({}, 10), 0);
  EXPECT_EQ(host_tokens({}, 12 * page_tokens), 300);
  // Seven pages leave five of the twelve to the first prompt.
  EXPECT_EQ(host_tokens({}, 7 * page_tokens), 300 - 5 * page_tokens);
  // Pages are of no use without the state at their end.
  EXPECT_EQ(host_tokens({4, 4}, 10), 0);
  EXPECT_EQ(host_tokens({4, 4}, 7 * page_tokens), 300);
  EXPECT_EQ(host_tokens({2, 4}, 10), 300);
}

TEST(HostPool, WhenFullForgetsWhatIsWorthLeast) {
  CacheRig rig({4, 8});
  for (const Token topic : {1000, 2000, 3000, 4000}) {
    rig.serve(counting(128, topic));
  }
  EXPECT_EQ(rig.cached(counting(128, 1000)), 0);
  EXPECT_EQ(rig.cached(counting(128, 2000)), 128);
}

TEST(HostPool, APrefixLeavesAndReturnsInOneCopy) {
  CacheRig rig({12, 40});
  rig.serve(counting(352));
  rig.serve(counting(384, 1000));
  rig.serve(counting(353));
  for (const auto route : {Transfer::Route::to_host, Transfer::Route::from_host}) {
    EXPECT_EQ(std::ranges::find(rig.log, route, &Transfer::route)->count, 11);
  }
}

TEST(HostPool, AStepNeverWaitsForTheCopiesThatItStarts) {
  CacheRig rig({64, 200});
  rig.serve(counting(2048));
  rig.cache.evict_ahead();
  rig.cache.flush();
  auto running = rig.start(counting(1024, 5000)).value();
  while (running.computed < 1024) {
    rig.log.clear();
    rig.compute(running, 64);
    const auto leaves = std::ranges::find(rig.log, Transfer::Route::to_host, &Transfer::route);
    EXPECT_EQ(std::ranges::count(leaves, rig.log.end(), Transfer::Route::join, &Transfer::route),
              0);
  }
  EXPECT_EQ(rig.cached(counting(2048)), 2048);
}

void exercise(CacheRig& rig, std::mt19937& random, std::vector<CacheRig::Running>& running,
              std::vector<Tokens>& seen) {
  const auto below = [&](std::size_t bound) { return static_cast<int>(random() % bound); };
  if (running.size() < 3 && below(3) == 0) {
    Tokens tokens = seen[below(seen.size())];
    tokens.resize(below(2) == 0 ? tokens.size() % 150 : below(tokens.size() + 1));
    std::generate_n(std::back_inserter(tokens), 1 + below(50), [&] { return below(2); });
    if (auto started = rig.start(tokens, below(2), {below(100)})) {
      running.push_back(std::move(*started));
    }
    return;
  }
  if (running.empty()) {
    return;
  }
  const auto one = running.begin() + below(running.size());
  if (!one->lease.ready() && below(6) != 0) {
    rig.cache.restore(one->lease, 1 + below(2));
    return;
  }
  if (one->computed == std::ssize(one->tokens)) {
    one->tokens.push_back(below(2));
  }
  if (!one->lease.ready() || below(6) == 0 ||
      !rig.cache.grow(one->lease, static_cast<int>(one->tokens.size()))) {
    seen.emplace_back(one->prefix().begin(), one->prefix().end());
    rig.finish(*one);
    running.erase(one);
    return;
  }
  const int count = 1 + below(one->tokens.size() - one->computed);
  std::vector<int> points;
  for (int rows = 1 + below(20);
       rig.cache.recurrent() && rows < count && std::ssize(points) < max_state_saves;
       rows += 1 + below(20)) {
    points.push_back(one->computed + rows);
    seen.emplace_back(one->tokens.begin(), one->tokens.begin() + points.back());
  }
  rig.compute(*one, count, points);
  if (below(3) == 0) {
    rig.cache.save(one->lease, one->prefix());
  }
}

TEST(PrefixCache, NeverHandsOutWrongContentsNorLosesAUnit) {
  std::int64_t restored = 0;
  for (int seed = 0; seed < 120 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Extent pages{5 + seed % 31, seed % 7 * (seed % 11)};
    const Extent states = seed % 2 == 0 ? Extent{} : Extent{3 + seed % 9, seed % 5 * 2};
    CacheRig rig(pages, states);
    std::vector<CacheRig::Running> running;
    std::vector<Tokens> seen = {{}};
    for (int step = 0; step < 600 && !HasFailure(); ++step) {
      exercise(rig, random, running, seen);
    }
    for (CacheRig::Running& one : running) {
      rig.finish(one);
    }
    ASSERT_EQ(rig.cache.available_pages(), pages.device);
    ASSERT_EQ(rig.cache.census(), (PrefixCache::Census{pages, states}));
    rig.serve(counting(pages.device * page_tokens, 5));
    restored += rig.cache.restored_pages();
  }
  EXPECT_GT(restored, 200);
}

}  // namespace
}  // namespace headgate::engine
