#include "engines/common/cache/prefix_cache.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "engines/common/device/operations.h"

namespace headgate::engine {
namespace {

using Tokens = std::vector<Token>;

Tokens counting(int length, Token first = 0) {
  Tokens tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// Memory in which a page's entry, and a state, are the whole prefix that they were computed from:
// any wrong reuse shows.
class Rig {
 public:
  struct Running {
    PrefixCache::Lease lease;
    Tokens tokens;
    int computed = 0;

    std::span<const Token> prefix() const { return std::span(tokens).first(computed); }
  };

  explicit Rig(int pages, int live_states = 0, int saved_states = 0)
      : cache({pages, [this](int from, int to) { pages_[to] = pages_[from]; }, live_states,
               saved_states, [this](int from, int to) { states_[to] = states_[from]; }}),
        pages_(pages),
        states_(live_states + saved_states) {}

  std::optional<Running> start(const Tokens& tokens, std::uint64_t salt = 0) {
    const int expected = cache.cached_tokens(salt, tokens);
    auto lease = cache.acquire(salt, tokens);
    if (!lease) {
      return std::nullopt;
    }
    EXPECT_EQ(lease->cached_tokens(), expected);
    return Running{std::move(*lease), tokens, expected};
  }

  void compute(Running& running, int count) {
    verify(running);
    for (const int end = running.computed + count; running.computed < end;) {
      Tokens& entry = entry_of(running, running.computed++);
      entry.assign(running.prefix().begin(), running.prefix().end());
      if (!states_.empty()) {
        states_[running.lease.state_slot()] = entry;
      }
    }
    cache.publish(running.lease, running.prefix());
  }

  void finish(Running& running) {
    verify(running);
    cache.release(std::move(running.lease), running.prefix());
  }

  // Returns the tokens that were cached.
  int serve(const Tokens& tokens, std::optional<int> save_at = {}, std::uint64_t salt = 0) {
    Running running = start(tokens, salt).value();
    const int cached = running.computed;
    if (save_at) {
      compute(running, *save_at - cached);
      cache.save(running.lease, running.prefix());
    }
    compute(running, static_cast<int>(tokens.size()) - running.computed);
    finish(running);
    return cached;
  }

  PrefixCache cache;

 private:
  Tokens& entry_of(const Running& running, int position) {
    return pages_[running.lease.pages()[position / page_tokens]][position % page_tokens];
  }

  void verify(const Running& running) {
    for (int position = 0; position < running.computed; ++position) {
      ASSERT_TRUE(
          std::ranges::equal(entry_of(running, position), running.prefix().first(position + 1)));
    }
    if (!states_.empty() && running.computed > 0) {
      ASSERT_TRUE(std::ranges::equal(states_[running.lease.state_slot()], running.prefix()));
    }
  }

  std::vector<std::array<Tokens, page_tokens>> pages_;
  std::vector<Tokens> states_;
};

Tokens departing(int common, int length) {
  Tokens tokens = counting(length, 1000);
  std::iota(tokens.begin(), tokens.begin() + common, 0);
  return tokens;
}

TEST(PrefixCache, ResumesAtTheExactTokenWhereAPromptDeparts) {
  for (const int common : {0, 1, 31, 32, 33, 64, 75}) {
    Rig rig(20);
    EXPECT_EQ(rig.serve(counting(75)), 0);
    EXPECT_EQ(rig.serve(departing(common, 100)), common);
  }
}

TEST(PrefixCache, AlwaysComputesTheLastToken) {
  Rig rig(20);
  rig.serve(counting(64));
  EXPECT_EQ(rig.serve(counting(64)), 63);
}

TEST(PrefixCache, SaltsShareNothing) {
  Rig rig(20);
  rig.serve(counting(70), {}, 1);
  EXPECT_EQ(rig.serve(counting(71), {}, 2), 0);
  EXPECT_EQ(rig.serve(counting(71), {}, 1), 70);
}

TEST(PrefixCache, EvictsTheEndOfTheLeastRecentlyUsed) {
  Rig rig(7);
  rig.serve(counting(96, 100));
  rig.serve(counting(96, 200));
  rig.serve(counting(96, 100));
  rig.serve(counting(64, 300));
  EXPECT_EQ(rig.cache.cached_tokens(0, counting(97, 100)), 96);
  EXPECT_EQ(rig.cache.cached_tokens(0, counting(97, 200)), 64);
}

TEST(PrefixCache, RunningSequencesShareFullPages) {
  Rig rig(4);
  auto first = rig.start(counting(70)).value();
  rig.compute(first, 70);
  auto second = rig.start(departing(64, 90)).value();
  EXPECT_EQ(second.computed, 64);
  EXPECT_FALSE(rig.start(departing(64, 80)));
}

TEST(PrefixCache, RecurrentModelsResumeOnlyWhereStateWasSaved) {
  for (const auto& [common, cached] : {std::pair{39, 0}, {40, 40}, {99, 40}, {100, 100}}) {
    Rig rig(20, 1, 4);
    rig.serve(counting(100), 40);
    EXPECT_EQ(rig.serve(departing(common, 120)), cached) << common;
  }
}

void exercise(Rig& rig, std::mt19937& random, std::vector<Rig::Running>& running,
              std::vector<Tokens>& seen) {
  const auto below = [&](std::size_t bound) { return static_cast<int>(random() % bound); };
  if (running.size() < 4 && below(3) == 0) {
    Tokens tokens = seen[below(seen.size())];
    tokens.resize(below(2) == 0 ? tokens.size() % 150 : below(tokens.size() + 1));
    std::generate_n(std::back_inserter(tokens), 1 + below(50), [&] { return below(2); });
    if (auto started = rig.start(tokens, below(2))) {
      running.push_back(std::move(*started));
    }
    return;
  }
  if (running.empty()) {
    return;
  }
  const auto one = running.begin() + below(running.size());
  if (one->computed == std::ssize(one->tokens)) {
    one->tokens.push_back(below(2));
  }
  if (below(6) == 0 || !rig.cache.grow(one->lease, static_cast<int>(one->tokens.size()))) {
    seen.emplace_back(one->prefix().begin(), one->prefix().end());
    rig.finish(*one);
    running.erase(one);
    return;
  }
  rig.compute(*one, 1 + below(one->tokens.size() - one->computed));
  if (below(3) == 0) {
    rig.cache.save(one->lease, one->prefix());
  }
}

TEST(PrefixCache, NeverHandsOutWrongContentsNorLosesAPage) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    std::mt19937 random(seed);
    const int pages = 5 + static_cast<int>(seed);
    Rig rig(pages, seed % 2 * 3, seed % 2 * (1 + seed % 5));
    std::vector<Rig::Running> running;
    std::vector<Tokens> seen = {{}};
    for (int step = 0; step < 500 && !HasFailure(); ++step) {
      exercise(rig, random, running, seen);
    }
    for (Rig::Running& one : running) {
      rig.finish(one);
    }
    ASSERT_EQ(rig.cache.available_pages(), pages) << "seed " << seed;
    rig.serve(counting(pages * page_tokens, 5));
  }
}

}  // namespace
}  // namespace headgate::engine
