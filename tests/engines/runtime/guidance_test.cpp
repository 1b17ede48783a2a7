// Output under a grammar or a thinking budget.
#include <gmock/gmock.h>

#include "engines/common/cpu/device.h"
#include "tests/engines/device/forwarding_device.h"
#include "tests/engines/device/tiny_models.h"
#include "tests/engines/runtime/rig.h"
#include "tests/engines/runtime/tiny_language.h"
#include "tests/engines/speculation/tiny_drafters.h"

namespace headgate::engine {
namespace {

using protocol::Finish;
using protocol::Generate;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;

class Guided : public testing::Test {
 protected:
  std::unique_ptr<Rig> start(Setting setting) const {
    setting.stop_tokens = {end_of_turn};
    auto rig = std::make_unique<Rig>(weights, setting);
    rig->engine.receive(tiny_vocabulary());
    return rig;
  }

  // By the id's lowest bits, it has a grammar, a thinking budget, both or neither.
  static Generate some_request(unsigned id) {
    Generate request = request_of(id, 5 + id, 60);
    request.sampling = {.temperature = id % 3 == 0 ? 0 : 0.03F,
                        .top_p = 0.9F,
                        .top_k = id % 5 == 0 ? 3 : 0,
                        .frequency_penalty = 0.01F,
                        .seed = id};
    request.grammar = id % 2 == 1 ? list_grammar() : "";
    if (id / 2 % 2 == 1) {
      request.thinking = {.end = "</think>", .budget = id};
    }
    return request;
  }

  const GuessableWeights weights{tiny_hybrid(), 1};
};

TEST_F(Guided, AnAnswerThatEndsMatchesItsGrammarOnEitherDevice) {
  const auto cpu = [] { return open_cpu_device({.threads = 1}); };
  for (const Setting& setting : {Setting{}, Setting{.tentative_rows = 32, .open = cpu}}) {
    const auto rig = start(setting);
    int ended = 0;
    for (unsigned id = 1; id < 40; id += 2) {
      const Generate request = some_request(id);
      const Answer answer = rig->serve(request);
      ASSERT_TRUE(answer.finish) << answer.failure;
      if (answer.finish == Finish::stop) {
        ++ended;
        const std::string thought = request.thinking ? ".*</think>\\s{0,2}" : "";
        EXPECT_THAT(text_of(answer.tokens), MatchesRegex(thought + list_pattern));
      }
    }
    EXPECT_GT(ended, 8);
  }
}

TEST_F(Guided, NoBatchNoOverlapAndNoSourceOfDraftsChangesAnAnswer) {
  constexpr unsigned requests = 12;
  const auto alone = start({});
  std::vector<Answer> expected(requests);
  for (unsigned id = 0; id < requests; ++id) {
    expected[id] = alone->serve(some_request(id));
  }
  const std::array drafters = {
      std::unique_ptr<DrafterSource>(), tiny_drafter(weights, DrafterKind::mtp),
      tiny_drafter(weights, DrafterKind::dflash), tiny_drafter(weights, DrafterKind::dflash2)};
  for (const auto& drafter : drafters) {
    for (const bool overlap : {false, true}) {
      SCOPED_TRACE(testing::Message() << (drafter ? drafter->name() : "") << " " << overlap);
      const auto rig = start({.chunk = 16,
                              .concurrency = 3,
                              .overlap = overlap,
                              .tentative_rows = 12,
                              .drafter = drafter.get()});
      for (unsigned id = 0; id < requests; ++id) {
        rig->engine.receive(some_request(id));
      }
      rig->drain();
      for (unsigned id = 0; id < requests; ++id) {
        EXPECT_EQ(rig->answers[id].tokens, expected[id].tokens) << id;
        EXPECT_EQ(rig->answers[id].logprobs, expected[id].logprobs) << id;
        EXPECT_EQ(rig->answers[id].finish, expected[id].finish) << id;
      }
      const auto [verified, accepted] = rig->draft_counts();
      EXPECT_GT(accepted, 10);
      EXPECT_GT(verified - accepted, 10);
    }
  }
}

TEST_F(Guided, ADraftThatTheGrammarForbidsFallsInTheStepThatEndsThinking) {
  const auto rig = start({.overlap = true, .tentative_rows = 32});
  Generate request = recital({0, 1, end_of_thinking, blank_line, sure}, 200);
  request.thinking = {.end = "</think>"};
  const Answer free = rig->serve(request);
  EXPECT_THAT(text_of(free.tokens), testing::StartsWith("ab</think>\n\nSure"));
  ASSERT_GT(free.bursts[1], 4);

  request.grammar = list_grammar();
  request.sampling.logit_bias.insert(request.sampling.logit_bias.end(), {{9, 8900}, {12, 10}});
  const Answer guided = rig->serve(request);
  EXPECT_EQ(guided.bursts[1], 4);
  EXPECT_THAT(text_of(guided.tokens), MatchesRegex(std::string("ab</think>\n\n") + list_pattern));
  EXPECT_EQ(guided.finish, Finish::stop);
}

TEST_F(Guided, ThinkingEndsExactlyAtItsBudgetAlsoAmongDrafts) {
  for (const int rows : {0, 4, 32}) {
    const auto rig = start({.overlap = true, .tentative_rows = rows});
    for (int budget = 0; budget < 12; ++budget) {
      Generate request = recital({0, 1, 3}, 20);
      request.thinking = {.end = "</think>", .budget = budget};
      std::string expected = "abcabcabcabcabcabca";
      EXPECT_EQ(text_of(rig->serve(request).tokens), expected.insert(budget, "</think>"));
    }
  }
}

TEST_F(Guided, ARequestResumesFromAnyTokenOfItsThinkingOrItsAnswer) {
  const auto first = start({});
  const auto second = start({.overlap = true, .tentative_rows = 8});
  for (const unsigned id : {1, 2, 7}) {
    Generate request = some_request(id);
    request.max_tokens = 25;
    expect_to_resume_anywhere(*second, request, first->serve(request));
  }
}

TEST_F(Guided, ForcedTextComesInOneStepWithNothingToLookUp) {
  Generate request = request_of(1, 1, 6);
  request.grammar = list_grammar();
  request.sampling = {.temperature = 0,
                      .logit_bias = {{9, 10}, {13, 20}, {14, 20}, {15, 20}, {0, 20}}};
  const Answer answer = start({.overlap = true, .tentative_rows = 32})->serve(request);
  EXPECT_EQ(text_of(answer.tokens), R"([{"name":"a)");
  EXPECT_THAT(answer.bursts, ElementsAre(1, 5));
}

// Notes F for a forward pass, D for draws, M for masked draws, and C where the host waits for a
// step's tokens.
class Recorder final : public ForwardingDevice {
 public:
  explicit Recorder(std::string& entries)
      : ForwardingDevice(open_reference_device()), entries_(entries) {}

  using ForwardingDevice::run;
  void embed(const Matrix& table, Token first, float* output) override {
    entries_ += entries_.empty() ? "F" : " F";
    ForwardingDevice::embed(table, first, output);
  }

  void run(const Sample& op) override {
    entries_ += op.draws.front().mask != nullptr ? 'M' : 'D';
    ForwardingDevice::run(op);
  }

  void collect(std::span<std::byte> report) override {
    entries_ += report.empty() ? "" : "C";
    ForwardingDevice::collect(report);
  }

 private:
  std::string& entries_;
};

TEST_F(Guided, OnlyDrawsThatMayNeedAMaskWaitForTheStepBefore) {
  std::string entries;
  const auto rig =
      start({.overlap = true, .open = [&] { return std::make_unique<Recorder>(entries); }});
  const auto entries_of = [&](const Generate& request) {
    entries.clear();
    rig->serve(request);
    return entries;
  };
  Generate request = recital({0, 1, 3}, 6);
  request.prompt.resize(1);
  EXPECT_EQ(entries_of(request), "FDC FD FDC FDC FDC FDCC");
  request.thinking = {.end = "</think>", .budget = 6};
  EXPECT_EQ(entries_of(request), "FDC FD FDC FDC FDC FDCC");
  request.thinking->budget = 5;
  EXPECT_EQ(entries_of(request), "FDC FD FDC FDC FDC FCMC");
  request.grammar = list_grammar();
  request.thinking.reset();
  EXPECT_EQ(entries_of(request), "FMC FM FCM FCM FCM FCMC");
}

TEST_F(Guided, AGrammarThatCannotBeFollowedFailsOnlyItsRequest) {
  EXPECT_THAT(Rig(weights, {}).serve(some_request(1)).failure, HasSubstr("before the vocabulary"));

  const auto rig = start({.overlap = true, .tentative_rows = 8});
  const Answer expected = rig->serve(some_request(5));
  rig->engine.receive(some_request(5));
  Generate request = some_request(1);
  request.grammar.pop_back();
  rig->engine.receive(request);
  request = some_request(9);
  request.prompt.back() = sure;
  request.resumed = 1;
  rig->engine.receive(request);
  request = recital({0, 1, 3}, 20);
  request.id = 3;
  request.grammar = dead_end_grammar();
  rig->engine.receive(request);
  rig->drain();

  EXPECT_THAT(rig->answers[1].failure, HasSubstr("malformed"));
  EXPECT_THAT(rig->answers[9].failure, HasSubstr("resumed output"));
  EXPECT_THAT(rig->answers[3].failure, HasSubstr("no token"));
  EXPECT_FALSE(rig->answers[3].finish);
  EXPECT_EQ(rig->answers[5].tokens, expected.tokens);
  EXPECT_EQ(rig->load, protocol::Load{});
}

TEST_F(Guided, ADeadEndBehindADraftThatFallsDoesNoHarm) {
  Generate request = recital({0, 1, 3}, 8);
  request.sampling.logit_bias.pop_back();  // the look-up still drafts c
  request.grammar = dead_end_grammar();
  const auto rig = start({.tentative_rows = 8});
  EXPECT_EQ(text_of(rig->serve(request).tokens), "abababab");
  EXPECT_GT(rig->draft_counts().verified, rig->draft_counts().accepted);
}

TEST_F(Guided, ARequestKeepsTheVocabularyThatItStartedWith) {
  const auto rig = start({.overlap = true});
  const Answer expected = rig->serve(some_request(1));
  rig->engine.receive(some_request(1));
  rig->step();
  protocol::Vocabulary other = tiny_vocabulary();
  std::ranges::reverse(other.tokens);
  rig->engine.receive(other);
  rig->drain();
  EXPECT_EQ(rig->answers.extract(1).mapped().tokens, expected.tokens);
  EXPECT_NE(rig->serve(some_request(1)).tokens, expected.tokens);
}

}  // namespace
}  // namespace headgate::engine
