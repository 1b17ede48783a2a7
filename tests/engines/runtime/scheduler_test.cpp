// The scheduler without a model, so at full scale: steps take the time that a fixed pace says.
#include "engines/common/runtime/scheduler.h"

#include <gmock/gmock.h>

#include <numeric>

#include "engines/fast-single/policy.h"
#include "engines/tp-general/policy.h"

namespace headgate::engine {
namespace {

using namespace std::chrono_literals;
using enum RequestClass;
using Tokens = std::vector<Token>;

constexpr Token drawn = -1;

Tokens text(Token topic, int length) {
  Tokens tokens(length);
  std::iota(tokens.begin(), tokens.end(), topic * 100'000);
  return tokens;
}

struct Driver {
  struct Record {
    int cached = -1;
    int prefilled = 0;
    int chunks = 0;
    std::vector<Seconds> token_times;
  };

  Driver(const Policy& policy, int concurrency, int pages, int states = 0, bool on_card = false)
      : pace(5ms, 0.5ms, on_card),
        scheduler(policy,
                  {{pages},
                   {states},
                   [this](std::span<const Transfer> transfers) {
                     state_copies += std::ranges::count(transfers, Unit::state, &Transfer::unit);
                   }},
                  concurrency) {}

  int send(RequestClass request_class, Tokens prompt, int output = 1, std::vector<int> points = {},
           std::uint64_t salt = 0) {
    scheduler.add({.id = records.size(),
                   .prompt = std::move(prompt),
                   .max_tokens = output,
                   .request_class = request_class,
                   .cache_salt = salt,
                   .save_points = std::move(points)},
                  pace);
    records.emplace_back();
    return static_cast<int>(records.size()) - 1;
  }

  Seconds step() {
    auto [streams, chunks] = scheduler.plan_step(pace).value();
    StepShape shape;
    for (Sequence* stream : streams) {
      shape.add_stream(stream->computed, 0);
      scheduler.advance(*stream, 1);
    }
    for (const auto [sequence, count] : chunks) {
      Record& record = records[sequence->request.id];
      record.cached = record.cached < 0 ? sequence->computed : record.cached;
      record.prefilled += count;
      ++record.chunks;
      shape.add_chunk(sequence->computed, count);
      scheduler.advance(*sequence, count);
      if (sequence->remaining() == 0) {
        streams.push_back(sequence);
      }
    }
    now += pace.time(shape);
    for (Sequence* stream : streams) {
      stream->tokens.push_back(drawn);
      records[stream->request.id].token_times.push_back(now);
      if (stream->generated() == stream->request.max_tokens) {
        scheduler.remove(stream->request.id);
      }
    }
    return pace.time(shape);
  }

  void drain() {
    while (!scheduler.idle()) {
      step();
    }
  }

  // A whole turn, whose last 4 tokens are the template's generation prompt.
  Record turn(const Tokens& messages, int output, std::vector<int> points = {}) {
    points.push_back(static_cast<int>(messages.size()));
    const int id = send(agent, messages + text(99, 4), output, std::move(points));
    drain();
    return records[id];
  }

  int prefilled() const {
    return std::accumulate(records.begin(), records.end(), 0,
                           [](int sum, const Record& record) { return sum + record.prefilled; });
  }

  std::ptrdiff_t state_copies = 0;
  Pace pace;
  Scheduler scheduler;
  std::vector<Record> records;
  Seconds now{};
};

// What a template makes of an answer of `length` tokens when it keeps all of it.
Tokens whole_answer(int length) {
  return text(99, 4) + Tokens(length, drawn);
}

class EachPolicy : public testing::TestWithParam<const Policy*> {
 protected:
  const Policy& policy = *GetParam();
};

INSTANTIATE_TEST_SUITE_P(Scheduler, EachPolicy,
                         testing::Values(&fast_single_policy(), &tp_general_policy()));

TEST_P(EachPolicy, AChatKeepsItsPaceAtEveryDepthOfColdPrompts) {
  for (const bool on_card : {false, true}) {
    Driver driver(policy, 4, 2000, 0, on_card);
    Token topic = 0;
    const auto time_chat = [&] {
      const Seconds start = driver.now;
      const int id = driver.send(chat, text(++topic, 60), 10);
      while (driver.records[id].token_times.size() < 10) {
        driver.step();
      }
      const std::vector<Seconds>& times = driver.records[id].token_times;
      return std::pair(times[0] - start, (times[9] - times[0]) / 9);
    };
    const auto idle = time_chat();
    for (int prompt = 0; prompt < 4; ++prompt) {
      driver.send(agent, text(++topic, 8192));
    }
    while (!driver.scheduler.idle()) {
      const Seconds wait = driver.step();
      const auto [first, gap] = time_chat();
      ASSERT_LE((wait + first) / idle.first, 3);
      ASSERT_LE(gap / idle.second, on_card ? 3 : 10);
    }
  }
}

TEST_P(EachPolicy, StepsAreLongWhileNoChatComes) {
  Driver driver(policy, 4, 2000);
  driver.send(agent, text(1, 8192));
  EXPECT_GT(driver.step(), 20 * driver.pace.decode_step());
}

TEST_P(EachPolicy, AChatDisplacesAgentsFromSlotsAndFromPages) {
  for (const auto& [concurrency, pages] : {std::pair(2, 1000), {4, 64}}) {
    Driver driver(policy, concurrency, pages);
    driver.send(agent, text(1, 1000), 20);
    driver.send(agent, text(2, 1000), 20);
    while (driver.scheduler.load().running < 2) {
      driver.step();
    }
    const int id = driver.send(chat, text(3, 16), 2);
    driver.step();
    EXPECT_EQ(driver.records[id].token_times.size(), 1);
    driver.drain();
    EXPECT_EQ(driver.scheduler.preemptions(), 1);
    EXPECT_LE(driver.prefilled(), 2016 + 2 * page_tokens);
  }
}

TEST_P(EachPolicy, AFloodOfChatsLeavesAnAgentHalfTheTime) {
  Driver driver(policy, 1, 1000);
  const Seconds alone = driver.pace.prefill_time(0, 4000);
  const int id = driver.send(agent, text(0, 4000));
  for (Token topic = 1; driver.records[id].token_times.empty(); driver.step()) {
    ASSERT_LT(driver.now, policy.pacing().patience + 3 * alone);
    if (driver.scheduler.load().waiting < 3) {
      driver.send(chat, text(++topic, 100), 5);
    }
  }
  EXPECT_GT(driver.now, policy.pacing().patience);
}

// A long chat holds pages that the agent needs, for well over the agent's patience.
TEST_P(EachPolicy, ChatsPassAnAgentThatIsShortOfPagesAndNeverHoldItUp) {
  const auto agents_start = [&](int chat_tokens) {
    Driver driver(policy, 4, 400);
    const int holder = driver.send(chat, text(1, 2000), 5000);
    const int id = driver.send(agent, text(2, 11'500));
    Token topic = 2;
    while (chat_tokens > 0 && driver.records[holder].token_times.size() < 4900 &&
           driver.records[id].cached < 0) {
      const Seconds sent = driver.now;
      const int side = driver.send(chat, text(++topic, chat_tokens), 5);
      while (driver.records[side].token_times.size() < 5 && driver.records[id].cached < 0) {
        driver.step();
      }
      // Only a short chat fits beside the agent. The first also waits for the holder's prompt.
      if (chat_tokens < 1000 && topic > 3) {
        EXPECT_LT(driver.now - sent, 1s);
      }
    }
    while (driver.records[id].cached < 0 && driver.now < 5min) {
      if (chat_tokens > 0 && driver.scheduler.load().waiting < 2) {
        driver.send(chat, text(++topic, chat_tokens), 50);
      }
      driver.step();
    }
    EXPECT_EQ(driver.records[holder].token_times.size(), 5000);
    EXPECT_GT(driver.now, 2 * policy.pacing().patience);
    return driver.now - driver.records[holder].token_times.back();
  };
  for (const int chat_tokens : {0, 60, 2000}) {
    EXPECT_LT(agents_start(chat_tokens), 1s) << chat_tokens;
  }
}

TEST_P(EachPolicy, ColdPromptsRunOneAfterAnotherTheShortestFirst) {
  Driver driver(policy, 4, 2000);
  for (const int length : {8000, 2000, 4000}) {
    driver.send(agent, text(length / 1000, length));
  }
  driver.drain();
  const auto done = [&](int id) { return driver.records[id].token_times[0]; };
  EXPECT_LT(done(1), 1.2 * driver.pace.prefill_time(0, 2000));
  EXPECT_LT(done(2), done(0));
}

TEST(Budget, ALongPromptIsPassedOnlyForSoLong) {
  const Pace pace(5ms, 0.5ms, false);
  Budget budget(tp_general_policy());
  const Budget::Time start{1h};
  const Budget::Time due = budget.arrive(agent, 0, 8000, pace, start);
  EXPECT_LT(budget.arrive(agent, 0, 2000, pace, start + 1s), due);
  EXPECT_GT(budget.arrive(agent, 0, 2000, pace, start + 1min), due);
}

TEST(Budget, StepsGrowAgainWhenChatsHaveStopped) {
  const Pace pace(5ms, 0.5ms, false);
  Budget budget(tp_general_policy());
  const Budget::Time start{1h};
  const Seconds usual = budget.step_time({}, agent, pace, start);
  budget.arrive(chat, 0, 60, pace, start);
  budget.arrive(chat, 0, 900, pace, start + 1s);
  EXPECT_LT(budget.step_time({}, agent, pace, start + 10s), 2 * pace.prefill_time(0, 60));
  EXPECT_EQ(budget.step_time({}, agent, pace, start + 15min), usual);
}

TEST(Sharing, APrefixOfSeveralWaitingPromptsIsComputedOnce) {
  for (const int states : {0, 12}) {
    Driver driver(tp_general_policy(), 4, 2000, states);
    const Tokens common = text(1, 3000);
    const Tokens further = common + text(2, 1000);
    driver.send(agent, further + text(3, 4000));
    driver.step();
    driver.send(agent, further + text(4, 100));  // these pass the first in the order
    driver.send(chat, common + text(5, 100));
    driver.send(agent, common + text(6, 200));
    driver.send(agent, common + text(7, 300), 1, {}, 1);  // under another salt
    driver.drain();
    EXPECT_EQ(driver.prefilled(), 8000 + 100 + 100 + 200 + 3300) << states;
  }
}

TEST(SavedStates, EachTurnComputesOnlyWhatIsNew) {
  for (const bool keeps_answers : {true, false}) {
    Driver driver(fast_single_policy(), 1, 400, 3);
    Tokens messages = text(1, 10'000);
    driver.turn(messages, 20);
    for (Token turn = 2; turn < 12; ++turn) {
      messages = messages + (keeps_answers ? whole_answer(20) : text(50, 24)) + text(turn, 50);
      EXPECT_EQ(driver.turn(messages, 20).prefilled, (keeps_answers ? 1 : 24) + 50 + 4);
    }
  }
}

TEST(SavedStates, AFollowUpTakesOneStepAndCopiesNoState) {
  Driver driver(fast_single_policy(), 1, 400, 8);
  Tokens messages = text(1, 1000);
  driver.turn(messages, 5);
  driver.state_copies = 0;
  for (Token turn = 2; turn < 12; ++turn) {
    const int before = static_cast<int>(messages.size());
    messages = messages + text(50, 40) + text(turn, 40);
    const Driver::Record record = driver.turn(messages, 5, {before + 40});
    EXPECT_EQ(record.cached, before);
    EXPECT_EQ(record.chunks, 1);
  }
  EXPECT_EQ(driver.state_copies, 0);
}

TEST(SavedStates, MorePointsThanOnePassCanSaveAreAllKept) {
  const std::vector points = {32, 64, 97, 130, 170, 210};
  for (const int point : points) {
    Driver driver(tp_general_policy(), 1, 400, 12);
    EXPECT_EQ(driver.turn(text(1, 250), 1, points).chunks, 2);
    EXPECT_EQ(driver.turn(text(1, point) + text(2, 50), 1).cached, point);
  }
}

TEST(SavedStates, TheLastUserMessageIsKeptThroughALoopOfTools) {
  for (const bool keeps_answers : {true, false}) {
    Driver driver(fast_single_policy(), 1, 400, 5);
    const Tokens question = text(1, 3000) + text(2, 500);
    Tokens messages = question;
    for (Token call = 10; call < 40; ++call) {
      driver.turn(messages, 50, {3000, 3500});
      messages = messages + (keeps_answers ? whole_answer(50) : text(50, 54)) + text(call, 202);
    }
    EXPECT_EQ(driver.turn(question + text(3, 4000), 1, {3000}).cached, 3500);
  }
}

TEST(SavedStates, ANewConversationResumesAfterTheSystemPrompt) {
  Driver driver(tp_general_policy(), 2, 400, 8);
  driver.turn(text(1, 3000) + text(2, 500), 5, {3000});
  EXPECT_EQ(driver.turn(text(1, 3000) + text(3, 500), 5, {3000}).cached, 3000);
}

TEST(SavedStates, WhereOnePromptDivergedTheNextResumes) {
  Driver driver(tp_general_policy(), 2, 400, 8);
  driver.turn(text(1, 1234) + text(2, 500), 5);
  EXPECT_EQ(driver.turn(text(1, 1234) + text(3, 500), 5).cached, 0);
  EXPECT_EQ(driver.turn(text(1, 1234) + text(4, 500), 5).cached, 1234);
}

TEST(SideRequests, NeverEvictTheMainConversation) {
  for (const int states : {0, 3}) {
    for (const bool keeps_answer : {true, false}) {
      const auto next_turn = [&](int titles) {
        Driver driver(fast_single_policy(), 1, pages_for(20'200), states);
        driver.turn(text(1, 20'010), 10, {15'000});
        for (Token title = 10; title < 10 + titles; ++title) {
          driver.turn(text(title, 60), 15, {40});
        }
        const Tokens answer = keeps_answer ? whole_answer(10) : text(2, 10);
        return driver.turn(text(1, 20'010) + answer + text(3, 50), 1, {15'000}).cached;
      };
      EXPECT_GE(next_turn(0), 20'010);
      EXPECT_EQ(next_turn(1), next_turn(0));
      EXPECT_EQ(next_turn(30), next_turn(0));
    }
  }
}

}  // namespace
}  // namespace headgate::engine
