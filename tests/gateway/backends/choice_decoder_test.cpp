#include "gateway/backends/choice_decoder.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "gateway/api/answer.h"
#include "tests/gateway/backends/byte_tokens.h"

namespace headgate::backends {
namespace {

using api::FinishReason;
using protocol::Finish;

struct Result {
  api::Choice choice;
  std::int64_t tokens = 0;
};

// Feeds `output` a byte a token, `step` tokens at a time. With `stop`, the end-of-turn token
// follows.
Result decode(std::string_view output, Finish finish, std::vector<std::string> stops,
              std::size_t step = 1) {
  static const text::Codec codec(byte_tokens());
  std::vector<Token> tokens;
  for (const char byte : output) {
    tokens.push_back(static_cast<unsigned char>(byte));
  }
  if (finish == Finish::stop) {
    tokens.push_back(end_of_turn);
  }
  ChoiceDecoder decoder(codec, 0, std::move(stops));
  api::Answer answer;
  for (std::size_t at = 0; !decoder.finished(); at += step) {
    const std::size_t end = std::min(at + step, tokens.size());
    const protocol::Output batch{
        .tokens = {tokens.begin() + at, tokens.begin() + end},
        .logprobs = std::vector<protocol::Logprobs>(end - at),
        .finish = end == tokens.size() ? std::optional(finish) : std::nullopt};
    for (const api::Event& event : decoder.push(batch)) {
      answer.add(event);
    }
  }
  return {answer.choices.at(0), decoder.tokens()};
}

TEST(ChoiceDecoder, TheEndOfTurnCountsButIsNotText) {
  const auto [choice, tokens] = decode("hi", Finish::stop, {});
  EXPECT_EQ(choice.content, "hi");
  EXPECT_EQ(choice.finish, FinishReason::stop);
  EXPECT_EQ(choice.logprobs.size(), 2U);
  EXPECT_EQ(tokens, 3);
}

TEST(ChoiceDecoder, HalfACharacterAtTheLimitIsLeftOut) {
  const api::Choice choice = decode("🦊\xF0\x9F", Finish::length, {}).choice;
  EXPECT_EQ(choice.content, "🦊");
  EXPECT_EQ(choice.logprobs.at(0).chosen.token, "bytes:\\xf0");
  EXPECT_EQ(choice.logprobs.at(0).chosen.bytes, "\xF0");
}

TEST(ChoiceDecoder, AnyOutputEndsAtItsFirstStopStringWhateverTheStep) {
  std::mt19937 random(1);
  const auto letters = [&](std::size_t size) {
    std::string text(size, ' ');
    std::ranges::generate(text, [&] { return "END"[random() % 3]; });
    return text;
  };
  for (int round = 0; round < 1000; ++round) {
    const std::string output = letters(1 + random() % 20);
    const std::string stop = letters(1 + random() % 4);
    const std::size_t at = output.find(stop);
    const bool stopped = at != std::string::npos;
    const auto [choice, tokens] = decode(output, Finish::length, {stop}, 1 + random() % 5);
    ASSERT_EQ(choice.content, output.substr(0, at));
    ASSERT_EQ(choice.finish, stopped ? FinishReason::stop : FinishReason::length);
    ASSERT_EQ(static_cast<std::size_t>(tokens), stopped ? at + stop.size() : output.size());
  }
}

}  // namespace
}  // namespace headgate::backends
