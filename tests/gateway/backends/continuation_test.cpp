// A request that loses its engine goes on with another.

#include "engines/protocol/blocks.h"
#include "gateway/text/answer/form.h"
#include "tests/gateway/backends/engine_rig.h"

namespace headgate::backends {
namespace {

class Continued : public Rig {
 protected:
  // Loses one engine in mid-answer, and goes on with another.
  void run_across_engines(Asked& asked) {
    Watched& first = watched.front();
    subject = &first;
    run_until_up();
    EXPECT_THAT(run(asked), HasSubstr("503 retryable"));
    subject = &watched.back();
    ASSERT_TRUE(asked.transcript->can_continue_on(subject->engine));
    run(asked);
    EXPECT_FALSE(asked.error);
  }

  void SetUp() override {
    Rig::SetUp();
    watch(child());
    dial(open_box(child()));
  }
};

TEST_F(Continued, WhereverTheEngineDiesEveryChoiceIsWholeAndCountedOnce) {
  // The first and third choice run to "END"; the second stops at "1!".
  const std::string script = "a🦊 ?! EN ? END tail";
  for (Token cut = 1; cut <= 16; ++cut) {
    SCOPED_TRACE(cut);
    Asked asked(subject->engine, recital(script, cut),
                {.sampling = {.seed = 0}, .stop = {"1!", "END"}, .samples = 3});
    run_across_engines(asked);
    ASSERT_EQ(asked.answer.choices.size(), 3U);
    EXPECT_EQ(asked.answer.choices[0].content, "a🦊 0! EN 0 ");
    EXPECT_EQ(asked.answer.choices[1].content, "a🦊 ");
    EXPECT_EQ(asked.answer.choices[2].content, "a🦊 0! EN 0 ");
    EXPECT_EQ(asked.usage, (api::Usage{24, 1, 17 + 8 + 17}));
  }
}

TEST_F(Continued, ThinkingAndAToolCallGoOnFromAnyByte) {
  const std::string script = R"(hm</think><tool_call>{"name":"f","arguments":{"a":1}}</tool_call>)";
  const auto with_calls = [](Prepared& prepared) {
    prepared.form = std::make_shared<text::AnswerForm>(
        text::AnswerForm{.thinking_end = "</think>", .calls = text::CallForm()});
  };
  for (Token cut = 1; cut <= std::ssize(script); ++cut) {
    SCOPED_TRACE(cut);
    Asked asked(subject->engine, recital(script, cut), {}, with_calls);
    run_across_engines(asked);
    const api::Choice& choice = asked.answer.choices.at(0);
    EXPECT_EQ(choice.reasoning, "hm");
    EXPECT_THAT(choice.calls, ElementsAre(api::ToolCall{choice.calls.at(0).id, "f", R"({"a":1})"}));
    EXPECT_EQ(choice.finish, api::FinishReason::tool_calls);
    EXPECT_EQ(asked.usage, (api::Usage{2 + 65, 1, 65 + 1, 10}));
  }
}

TEST_F(Continued, TheLimitCountsTheTokensOfBothEngines) {
  Asked asked(subject->engine, recital("abcdefgh", 3), {.max_tokens = 5});
  run_across_engines(asked);
  EXPECT_EQ(asked.answer.choices.at(0).content, "abcde");
  EXPECT_EQ(asked.answer.choices.at(0).finish, api::FinishReason::length);
  EXPECT_EQ(asked.usage, (api::Usage{10, 1, 5}));
  EXPECT_EQ(asked.transcript->progress(), (api::Usage{13, 4, 2}));
}

TEST_F(Continued, SeedsThatTheGatewayDrewStayTheSame) {
  for (int round = 0; round < 12; ++round) {
    Asked asked(subject->engine, recital("??", 1), {});
    run_across_engines(asked);
    EXPECT_THAT(asked.answer.choices.at(0).content, testing::AnyOf("00", "11"));
  }
}

TEST_F(Continued, ItsBlocksAreThoseOfThePromptAndTheOutputTogether) {
  for (const std::size_t prompt : {1, 64, 100}) {
    for (const std::size_t output : {0, 28, 130}) {
      std::vector<Token> whole(prompt, 'a');
      Asked asked(subject->engine, whole, {});
      asked.transcript->push(0, {.tokens = std::vector<Token>(output, 'b')});
      whole.resize(prompt + output, 'b');
      EXPECT_EQ(asked.transcript->longest_length(), std::ssize(whole));
      EXPECT_EQ(asked.transcript->longest_blocks(7), protocol::hash_blocks(whole, 7));
    }
  }
}

TEST_F(Continued, AnotherEngineNeedsTheSameTokensAndRoomForOneMore) {
  const auto can_continue = [this](std::size_t length, const protocol::TextAssets& assets) {
    const Asked asked(subject->engine, std::vector<Token>(length, 'a'), {},
                      [&](Prepared& made) { made.codec = std::make_shared<text::Codec>(assets); });
    return asked.transcript->can_continue_on(subject->engine);
  };
  protocol::TextAssets assets = byte_tokens();
  assets.tokenizer_json += "\n";
  assets.chat_template = "another template";
  EXPECT_TRUE(can_continue(399, assets));
  EXPECT_FALSE(can_continue(400, assets));
  assets.tokenizer_json.replace(assets.tokenizer_json.find("<end>"), 5, "<eos>");
  EXPECT_FALSE(can_continue(1, assets));
  EXPECT_THAT([this] { ask(std::string(400, 'a')); },
              ThrowsMessage<api::Error>(HasSubstr("too little context")));
}

}  // namespace
}  // namespace headgate::backends
