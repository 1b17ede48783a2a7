// What the router expects of an engine, and how it learns that.
#include <rapidcheck.h>

#include <set>

#include "router/prefix_index.h"
#include "tests/router/fleet.h"

namespace headgate::router {
namespace {

TEST_F(Routing, EachKeyHasItsOwnUsualOutput) {
  up();
  const auto from = [this](std::uint64_t caller) {
    Request made = pinned(quick);
    made.caller = caller;
    return made;
  };
  for (int round = 0; round < 50; ++round) {
    for (const int output : {20, 600}) {
      send(from(output));
      complete(20ms, output);
    }
  }
  EXPECT_NEAR(ask(from(20)).decode.count(), 0.2, 0.05);
  EXPECT_NEAR(ask(from(600)).decode.count(), 6, 0.6);
}

TEST_F(Server, AFalselyFastObservationIsForgotten) {
  for (Token topic = 1; topic <= 30; ++topic) {
    send(pinned(big, 4000, topic));
    complete(topic == 1 ? 50ms : 4000ms);
  }
  now += 20min;
  EXPECT_NEAR(ask(pinned(big, 4000)).prefill.count(), 4, 0.4);
}

TEST_F(Routing, LearnsThatAnEngineIsSlowerThanItClaimed) {
  up();
  for (Token topic = 1; topic <= 4; ++topic) {
    send(pinned(quick, 1000, topic));
    complete(4s, 200, 50ms);
  }
  send(pinned(quick, 500));
  EXPECT_NEAR(first_token().count(), 2, 0.2);
  router.produced(id, 150, now += 2s);
  router.engine_down(big);
  EXPECT_EQ(send(request(10, 0, true)), "chat cloud busy");  // 75 more tokens take 3.75 s, not 0.75
}

TEST(Rates, SurviveASleepButNotAFailureOrAnotherSpeed) {
  const auto prefill_after = [](bool slept, const protocol::Hello& again) {
    Fleet fleet;
    fleet.up();
    for (Token topic = 1; topic <= 4; ++topic) {
      fleet.send(fleet.pinned(quick, 1000, topic));
      fleet.complete(4s, 200, 50ms);
    }
    fleet.router.set_dormant(quick, slept);
    fleet.router.engine_down(quick);
    fleet.router.engine_up(quick, again);
    fleet.router.set_dormant(quick, false);
    return fleet.ask(fleet.pinned(quick, 500)).prefill.count();
  };
  EXPECT_NEAR(prefill_after(true, hello(1, 1100, 110)), 2, 0.2);
  EXPECT_NEAR(prefill_after(false, hello(1)), 0.5, 0.05);
  EXPECT_NEAR(prefill_after(true, hello(1, 2000, 200)), 0.25, 0.025);
}

TEST_F(Routing, AChatThatPassesALongPrefillDoesNotBendItsRate) {
  up();
  send(pinned(big, 4000));
  now += 3s;
  send(pinned(big));
  complete(100ms);
  router.produced(1, 1, now += 900ms);
  router.remove(1, now);
  EXPECT_NEAR(ask(pinned(big, 500, 1)).prefill.count(), 0.5, 0.05);
}

TEST_F(Routing, AnEngineThatWasSlowIsTriedAgainAfterARest) {
  up();
  for (Token topic = 10; topic < 50; ++topic) {
    send(pinned(quick, 1000, topic));
    complete(8s, 200, 80ms);
  }
  EXPECT_EQ(send(request(500, 4)), "chat big faster");
  router.remove(id, now);
  EXPECT_LT(ask(pinned(quick, 500, 4)).prefill, 5s);
  now += 20min;
  EXPECT_LT(ask(pinned(quick, 500, 4)).prefill, 1s);
}

TEST_F(Routing, LearnsThatTokensCostMoreDeepInAContext) {
  up(hello(1), hello(2, 1000, 100, 1 << 20));
  // A token costs 1 ms, and twice that at position 10,000.
  const auto truth = [](double from, double to) {
    return Seconds((to - from) * (1 + (from + to) / 20'000) / 1000);
  };
  for (int tokens = 1024; tokens < 14'000; tokens += 1024) {
    send(pinned(big, tokens));
    router.cached(id, tokens - 1024);
    complete(std::chrono::round<Time::duration>(truth(tokens - 1024, tokens)));
  }
  EXPECT_NEAR(ask(pinned(big, 1000, 1)).prefill / truth(0, 1000), 1, 0.15);
  EXPECT_NEAR(ask(pinned(big, 15'000)).prefill / truth(13'312, 15'000), 1, 0.15);
}

TEST_F(Routing, ATurnReusesItsLastPromptPastThatOnesWholeBlocks) {
  up();
  send(pinned(big, 700));
  complete(700ms);
  EXPECT_EQ(ask(pinned(big, 720)).cached_tokens, 700);
}

TEST_F(Routing, CacheEventsReplaceTheEstimate) {
  up();
  const Request made = pinned(big, 641);
  router.cache_changed(big, {.blocks_added = made.blocks});
  EXPECT_EQ(ask(made).cached_tokens, 640);
  router.cache_changed(big, {.blocks_removed = made.blocks});
  send(made);
  complete(1s);
  EXPECT_EQ(ask(made).cached_tokens, 0);
}

TEST_F(Routing, ARecurrentEngineResumesOnlyAtASavedState) {
  protocol::Hello hybrid = hello(2);
  hybrid.recurrent = true;
  up(hello(1), hybrid);
  const Request made = pinned(big, 700);
  router.cache_changed(big, {.blocks_added = made.blocks});
  EXPECT_EQ(ask(made).cached_tokens, 0);
  const protocol::SavedState middle{made.blocks[3], 300};
  router.cache_changed(
      big, {.states_added = {{made.blocks[0], 70}, middle, {12345, 500}, {made.blocks[9], 700}}});
  EXPECT_EQ(ask(made).cached_tokens, 300);
  router.cache_changed(big, {.states_removed = {middle}});
  EXPECT_EQ(ask(made).cached_tokens, 70);
}

TEST_F(Routing, APromptWaitsForOneUnderWayThatSharesItsStart) {
  up();
  send(pinned(big, 4096));
  const Prediction follower = ask(pinned(big, 4200));
  EXPECT_GE(follower.cached_tokens, 4096);
  EXPECT_NEAR(follower.wait.count(), 4.1, 0.3);
}

TEST_F(OneDevice, ABusySharerDoublesTheTimeAndIsNotLearntAsSlowness) {
  const Seconds alone = ask(pinned(quick, 500)).prefill;
  send(pinned(big, 8000));
  EXPECT_NEAR(ask(pinned(quick, 500)).prefill / alone, 2, 0.01);
  send(pinned(quick, 500));
  complete(std::chrono::round<Time::duration>(2 * alone));
  router.remove(2, now);
  EXPECT_NEAR(ask(pinned(quick, 500, 1)).prefill / alone, 1, 0.02);
}

TEST(SharedDevice, BoxesAndServersSlowTheirSharersWithOurRequestsOrOthers) {
  for (const auto type : {config::EngineType::remote, config::EngineType::openai}) {
    Fleet fleet({}, {"attic/0"}, type);
    fleet.up(hello(4), hello(16));
    const auto prefill = [&] { return fleet.ask(fleet.pinned(quick, 500)).prefill; };
    const Seconds alone = prefill();
    fleet.router.load_changed(big, {.running = 1});
    EXPECT_NEAR(prefill() / alone, 2, 0.01);
    fleet.send(fleet.pinned(quick, 500, 1));
    fleet.complete(std::chrono::round<Time::duration>(2 * alone));
    fleet.router.load_changed(big, {});
    EXPECT_NEAR(prefill() / alone, 1, 0.02);
    fleet.send(fleet.pinned(big, 8000));
    EXPECT_NEAR(prefill() / alone, 2, 0.04);
  }
}

TEST_F(Server, AReportedMissForgetsAllThatIsOlder) {
  for (const Token topic : {1, 2, 3, 2}) {
    send(pinned(big, 2048, topic));
    router.cached(id, id == 4 ? 64 : 0);
    complete(1s);
  }
  EXPECT_EQ(ask(pinned(big, 2048, 1)).cached_tokens, 0);
  EXPECT_GT(ask(pinned(big, 2048, 3)).cached_tokens, 1024);
}

TEST_F(Server, OneThatNeverReportsShowsByItsTimesWhetherItCaches) {
  for (const auto& [again, caches] : {std::pair(50ms, true), {4000ms, false}}) {
    for (int turn = 0; turn < 12; ++turn) {
      send(pinned(big, 8000, caches ? 1 : 2));
      complete(turn == 0 ? 4000ms : again);
    }
    EXPECT_EQ(ask(pinned(big, 8000, caches ? 1 : 2)).cached_tokens > 4000, caches);
  }
}

TEST_F(Server, OthersRequestsAddToTheWaitAndOursAreNotCountedTwice) {
  router.engine_up(big, {.max_concurrency = 2});
  send(pinned(big));
  complete(20ms);
  router.load_changed(big, {.running = 1});
  EXPECT_EQ(ask(pinned(big)).wait, 0s);
  router.load_changed(big, {.running = 2, .waiting = 10});
  EXPECT_GT(ask(pinned(big)).wait, 5s);
}

TEST(PrefixIndex, NeverClaimsMoreThanWasSentAndKeepsTheLatest) {
  EXPECT_TRUE(rc::check([] {
    PrefixIndex index(8);
    std::set<std::vector<Token>> sent;
    for (int step = 0; step < 20; ++step) {
      std::vector<Token> prompt;
      std::size_t known = 0;
      for (int blocks = *rc::gen::inRange(0, 14); blocks > 0; --blocks) {
        prompt.insert(prompt.end(), block_tokens, *rc::gen::element(0, 0, 0, 1));
        known += sent.insert(prompt).second ? 0 : 1;
      }
      const auto blocks = protocol::hash_blocks(prompt, 1);
      RC_ASSERT(index.matched_blocks(blocks) <= known);
      index.insert(blocks);
      RC_ASSERT(index.matched_blocks(blocks) >= std::min<std::size_t>(blocks.size(), 8));
      RC_ASSERT(index.matched_blocks(protocol::hash_blocks(prompt, 2)) == 0U &&
                index.size() <= 10U);
    }
  }));
}

TEST_F(OneDevice, LearnsHowMuchABusySharerCosts) {
  for (Token topic = 1; topic < 40; topic += 2) {
    send(pinned(quick, 500, topic));
    complete(500ms);
    send(pinned(big, 8000, topic));
    const RequestId sharer = id;
    send(pinned(quick, 500, topic + 1));
    complete(700ms);
    router.remove(sharer, now);
  }
  EXPECT_NEAR(ask(pinned(quick, 500)).prefill.count(), 0.5, 0.025);
  send(pinned(big, 8000));
  EXPECT_NEAR(ask(pinned(quick, 500)).prefill.count(), 0.7, 0.035);
}

TEST_F(Routing, ChatsThatOvertookOneLongPromptAreExpectedToOvertakeTheNext) {
  up();
  const auto first_token = [&](int tokens) { return ask(pinned(big, tokens, 99)).first_token(); };
  const Seconds alone = first_token(8000);
  send(pinned(big, 8000));
  const RequestId agent = id;
  for (Token topic = 1; topic <= 20; ++topic) {  // they take a quarter of the time
    now += 270ms;
    send(pinned(big, 100, topic));
    complete(130ms);  // with the wait for a step
  }
  router.remove(agent, now);
  EXPECT_NEAR(first_token(8000) / alone, 1 / 0.75, 0.15);
  EXPECT_LT(first_token(100), 110ms);
}

TEST_F(Routing, AShortChatCannotPassOneThatEndsWithTheStepUnderWay) {
  up();
  send(pinned(big, 300));
  now += 100ms;
  EXPECT_NEAR(ask(pinned(big, 10, 1)).wait.count(), 0.2, 0.02);
}

TEST_F(Routing, OneRequestThatWasHeldUpHardlyMovesTheRates) {
  up();
  for (Token topic = 1; topic <= 30; ++topic) {
    send(pinned(big, 500, topic));
    complete(topic == 30 ? 1500ms : 500ms);
  }
  EXPECT_NEAR(ask(pinned(big, 500)).prefill.count(), 0.5, 0.025);
}

}  // namespace
}  // namespace headgate::router
