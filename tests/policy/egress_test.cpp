// What may go to a cloud, and what the ledger charges for it.
#include "policy/egress.h"

#include <gmock/gmock.h>
#include <sqlite3.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "gateway/api/document.h"
#include "tests/folder.h"

namespace headgate::policy {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

// Input is free and a thousand output tokens cost 1, unless a test says otherwise.
struct Spending : testing::Test {
  Spending() {
    settings.state_dir = scratch.path() / "state";
    settings.cloud = {{.name = "far", .price = {.output = 1000}, .max_output = 1000}};
    settings.policy.budget.daily = 3;
    settings.keys = {request.turn.caller};
  }

  std::variant<Permit, Hold> ask(Egress& egress, WallTime time) const {
    return egress.decide(request, settings.cloud[0], time);
  }
  std::string_view answer(Egress& egress, WallTime time) const {
    const auto result = ask(egress, time);
    return std::holds_alternative<Hold>(result) ? to_string(std::get<Hold>(result)) : "permit";
  }
  std::filesystem::path file() const { return settings.state_dir / "ledger.sqlite"; }

  Folder scratch;
  config::Config settings;
  Outbound request{.turn = {.caller = {.name = "laptop'); --", .cloud = true}},
                   .body = R"({"prompt":"a private word"})"};
  const WallTime noon = std::chrono::sys_days(std::chrono::year(2030) / 6 / 1) + 12h;
};

TEST_F(Spending, EachRuleHoldsARequestAndChargesNothing) {
  settings.policy.keep_local = {"private"};
  Egress egress(settings);
  EXPECT_EQ(answer(egress, noon), "pattern");
  request.turn.never = true;
  EXPECT_EQ(answer(egress, noon), "header");
  settings.keys[0].cloud = false;
  egress.configure(settings);
  EXPECT_EQ(answer(egress, noon), "key");
  settings.keys.clear();
  egress.configure(settings);
  EXPECT_EQ(answer(egress, noon), "key");
  settings.cloud[0].endpoint.url = "https://elsewhere.example.com";
  EXPECT_EQ(answer(egress, noon), "removed");
  EXPECT_EQ(egress.spent(noon)->today, 0);
}

TEST_F(Spending, ReservesTheMostAndSettlesOnce) {
  settings.cloud[0].price = {.input = 100, .cached_input = 10, .output = 1000};
  request.max_tokens = std::int64_t{1} << 60;
  request.choices = 2;
  Egress egress(settings);
  Permit permit = std::get<Permit>(ask(egress, noon));
  EXPECT_EQ(permit.max_tokens(), 1000);
  EXPECT_DOUBLE_EQ(egress.spent(noon)->today, 2.1051);  // 27 bytes and 1024 in, 2000 out
  permit.settle({.prompt_tokens = 1000, .cached_tokens = 900, .output_tokens = 50});
  permit.settle({});
  EXPECT_DOUBLE_EQ(egress.spent(noon)->today, 0.069);
  std::ostringstream bytes;
  bytes << std::ifstream(file()).rdbuf();
  EXPECT_THAT(bytes.str(), HasSubstr("laptop'); --"));
  EXPECT_THAT(bytes.str(), testing::Not(HasSubstr("private")));
}

TEST_F(Spending, ImagesAndWritesToAProvidersCacheAreReservedAndCharged) {
  settings.cloud[0].price = {.input = 10, .cached_input = 1, .cache_write = 20};
  request.images = 2;
  Egress egress(settings);
  Permit permit = std::get<Permit>(ask(egress, noon));
  EXPECT_DOUBLE_EQ(egress.spent(noon)->today, (27 + 1024 + 2 * 50'000) * 20 / 1e6);
  permit.settle({.prompt_tokens = 1000, .cached_tokens = 900, .cache_write_tokens = 90});
  EXPECT_DOUBLE_EQ(egress.spent(noon)->today, (10 * 10 + 900 * 1 + 90 * 20) / 1e6);
}

TEST_F(Spending, AWriteWithNoPriceCostsTwiceTheInputAndIsReservedOnlyIfAskedFor) {
  settings.cloud[0].price = {.input = 10};
  Egress egress(settings);
  Permit permit = std::get<Permit>(ask(egress, noon));
  EXPECT_DOUBLE_EQ(egress.spent(noon)->today, (27 + 1024) * 10 / 1e6);
  permit.settle({.prompt_tokens = 1000, .cache_write_tokens = 900});
  EXPECT_DOUBLE_EQ(egress.spent(noon)->today, (100 * 10 + 900 * 20) / 1e6);
  request.asks_for_cache = true;
  EXPECT_EQ(answer(egress, noon + 24h), "permit");
  EXPECT_DOUBLE_EQ(egress.spent(noon + 24h)->today, (27 + 1024) * 20 / 1e6);
}

TEST_F(Spending, AWritePricedAtZeroCostsAsOtherInput) {
  settings.cloud[0].price = {.input = 10, .cache_write = 0.0};
  request.asks_for_cache = true;
  Egress egress(settings);
  Permit permit = std::get<Permit>(ask(egress, noon));
  EXPECT_DOUBLE_EQ(egress.spent(noon)->today, (27 + 1024) * 10 / 1e6);
  permit.settle({.prompt_tokens = 1000, .cache_write_tokens = 900});
  EXPECT_DOUBLE_EQ(egress.spent(noon)->today, 1000 * 10 / 1e6);
}

TEST_F(Spending, AWaitingRequestPaysThePresentPrice) {
  Egress egress(settings);
  const config::Cloud at_arrival = settings.cloud[0];
  settings.cloud[0].price.output = 2000;
  egress.configure(settings);
  EXPECT_EQ(egress.decide(request, at_arrival, noon).index(), 0);
  EXPECT_EQ(egress.spent(noon)->today, 2);
}

TEST_F(Spending, ParallelGatewaysCannotTogetherPassTheBudget) {
  std::array<Egress, 2> gateways{Egress(settings), Egress(settings)};
  std::atomic<int> permits = 0;
  {
    std::vector<std::jthread> threads(12);
    for (std::size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([&, i] { permits += answer(gateways[i % 2], noon) == "permit"; });
    }
  }
  EXPECT_EQ(permits, 3);
}

TEST_F(Spending, AReservationSurvivesAKill) {
  const auto reserve_and_die = [&] {
    Egress egress(settings);
    const auto permit = ask(egress, noon);
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(reserve_and_die(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(Egress(settings).spent(noon)->today, 1);
}

TEST_F(Spending, TheDayEndsAtLocalMidnight) {
  setenv("TZ", "CST-8", 1);
  tzset();
  settings.policy.budget.daily = 1;
  Egress egress(settings);
  Permit late = std::get<Permit>(ask(egress, noon));
  EXPECT_EQ(answer(egress, noon + 4h - 1s), "budget");
  EXPECT_EQ(answer(egress, noon + 4h), "permit");
  late.settle({});
  EXPECT_EQ(egress.spent(noon + 4h)->today, 1);
}

TEST_F(Spending, NothingLeavesOnceTheLedgerIsGone) {
  Egress egress(settings);
  EXPECT_EQ(answer(egress, noon), "permit");
  std::filesystem::remove(file());
  EXPECT_EQ(answer(egress, noon), "ledger");
}

TEST_F(Spending, RefusesALedgerOfAnotherFormatOrADamagedOne) {
  const auto open = [&] { const Egress egress(settings); };
  open();
  sqlite3* database = nullptr;
  sqlite3_open(file().c_str(), &database);
  sqlite3_exec(database, "PRAGMA user_version = 3", nullptr, nullptr, nullptr);
  sqlite3_close(database);
  EXPECT_THAT(open, testing::ThrowsMessage<std::runtime_error>(HasSubstr("its format is 3")));
  std::ofstream(file()) << std::string(5000, 'x');
  EXPECT_THAT(open, testing::ThrowsMessage<std::runtime_error>(HasSubstr("not a database")));
}

TEST_F(Spending, OpensALedgerOfTheFirstFormatWhole) {
  std::filesystem::create_directories(settings.state_dir);
  sqlite3* database = nullptr;
  sqlite3_open(file().c_str(), &database);
  ASSERT_EQ(sqlite3_exec(database, R"(
      CREATE TABLE charges (id INTEGER PRIMARY KEY, day TEXT NOT NULL, cloud TEXT NOT NULL,
        key TEXT NOT NULL, cost INTEGER NOT NULL, prompt_tokens INTEGER, cached_tokens INTEGER,
        output_tokens INTEGER) STRICT;
      CREATE TABLE days (day TEXT PRIMARY KEY, cost INTEGER NOT NULL) STRICT;
      CREATE TRIGGER reserved AFTER INSERT ON charges BEGIN INSERT INTO days VALUES
        (new.day, new.cost) ON CONFLICT DO UPDATE SET cost = cost + new.cost; END;
      INSERT INTO charges (day, cloud, key, cost) VALUES ('2030-06-10', 'far', 'a', 1500000000),
        ('2030-06-10', 'far', 'b', 500000000), ('2030-06-09', 'far', 'a', 250000000);
      PRAGMA user_version = 1)",
                         nullptr, nullptr, nullptr),
            SQLITE_OK);
  sqlite3_close(database);
  Egress egress(settings);
  const WallTime tenth = noon + 9 * 24h;
  EXPECT_EQ(egress.spent(tenth)->this_month, 2.25);
  EXPECT_EQ(answer(egress, tenth), "permit");
  EXPECT_EQ(answer(egress, tenth), "budget");
}

TEST_F(Spending, TheMonthHoldsAcrossItsDaysAndEndsWithTheCalendars) {
  settings.policy.budget.monthly = 2;
  Egress egress(settings);
  EXPECT_EQ(answer(egress, noon), "permit");
  EXPECT_EQ(answer(egress, noon + 24h), "permit");
  EXPECT_EQ(answer(egress, noon + 29 * 24h), "budget");
  EXPECT_EQ(answer(egress, noon + 30 * 24h), "permit");
}

TEST_F(Spending, AKeysBudgetBindsThatKeyAlone) {
  settings.keys[0].budget.daily = 1;
  settings.keys.push_back({.name = "other", .cloud = true});
  Egress egress(settings);
  EXPECT_EQ(answer(egress, noon), "permit");
  EXPECT_EQ(answer(egress, noon), "budget");
  request.turn.caller = settings.keys[1];
  EXPECT_EQ(answer(egress, noon), "permit");
}

TEST_F(Spending, AgentsCannotSpendTheShareKeptForChat) {
  settings.policy.budget.daily = 5;
  Egress egress(settings);
  request.agent = true;
  for (const char* expected : {"permit", "permit", "permit", "permit", "budget"}) {
    EXPECT_EQ(answer(egress, noon), expected);
  }
  request.agent = false;
  EXPECT_EQ(answer(egress, noon), "permit");
  EXPECT_EQ(answer(egress, noon), "budget");
}

TEST_F(Spending, AHugeLimitShrinksToWhatIsLeft) {
  settings.cloud[0].max_output = 32'000;
  settings.policy.budget.daily = 5.5;
  Egress egress(settings);
  EXPECT_EQ(std::get<Permit>(ask(egress, noon)).max_tokens(), 4000);
  EXPECT_EQ(std::get<Permit>(ask(egress, noon)).max_tokens(), 1024);
  EXPECT_EQ(answer(egress, noon), "budget");
}

TEST_F(Spending, LaterTurnsOfAKeptConversationStayAcrossARestartAndUnderANewMark) {
  Egress(settings).note({.never = true, .marks = {1, 2}}, api::Document("{}"), noon);
  Egress egress(settings);
  request.turn.follows = {2};
  request.turn.marks = {3};
  EXPECT_EQ(answer(egress, noon + 80 * 24h), "conversation");
  request.turn.follows = {3};
  EXPECT_EQ(answer(egress, noon + 160 * 24h), "conversation");
  request.turn.follows = {1, 4};
  EXPECT_EQ(answer(egress, noon + 160 * 24h), "permit");
}

TEST_F(Spending, WhatATurnHeldAtHomeKeepsItsLaterTurnsThere) {
  settings.policy.keep_local = {"confidential"};
  Egress egress(settings);
  egress.note({.marks = {1}}, api::Document(R"({"prompt":"confidential"})"), noon);
  egress.note({.marks = {2}}, api::Document(R"({"prompt":"public"})"), noon);
  request.turn.follows = {1};
  EXPECT_EQ(answer(egress, noon), "conversation");
  request.turn.follows = {2};
  EXPECT_EQ(answer(egress, noon), "permit");
}

TEST_F(Spending, AMarkThatCouldNotBeSavedStillHolds) {
  Egress egress(settings);
  std::filesystem::remove(file());
  egress.note({.never = true, .marks = {1}}, api::Document("{}"), noon);
  egress.configure(settings);
  request.turn.follows = {1};
  EXPECT_EQ(answer(egress, noon), "conversation");
}

// One seeded sequence, since each step waits for the disk.
TEST_F(Spending, PermitsExactlyWhatFitsInAnyOrder) {
  Egress egress(settings);
  std::mt19937 random(1);
  for (WallTime day = noon; day < noon + 5 * 24h; day += 24h) {
    std::int64_t charged = 0;  // in tokens, of which the budget buys 3000
    for (int step = 0; step < 20; ++step) {
      const auto limit = static_cast<std::int64_t>(1 + random() % 1000);
      request.max_tokens = limit;
      auto result = ask(egress, day);
      ASSERT_EQ(std::holds_alternative<Permit>(result), charged + limit <= 3000);
      if (auto* permit = std::get_if<Permit>(&result)) {
        const std::int64_t used = random() % 2 == 0 ? limit : limit / 3;
        if (used != limit) {
          permit->settle({.output_tokens = used});
        }
        charged += used;
      }
    }
    EXPECT_EQ(std::llround(egress.spent(day)->today * 1000), charged);
  }
}

}  // namespace
}  // namespace headgate::policy
