#include "policy/screen.h"

#include <boost/json/serialize.hpp>
#include <boost/json/string.hpp>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <random>

namespace headgate::policy {
namespace {

std::string as_json(std::string_view text) {
  return boost::json::serialize(boost::json::string(text));
}

std::string body_with(std::string_view text) {
  return R"({"messages":[{"content":)" + as_json(text) + "}]}";
}

std::string filler(std::string_view unit, std::size_t size) {
  std::string text;
  while (text.size() < size) {
    text += unit;
  }
  return text.substr(0, size);
}

// Put together here, so that this file does not trip anyone's secret scanner.
const std::vector<std::string> credentials{
    std::string("-----BEGIN OPENSSH ") + "PRIVATE KEY-----",
    "AGE-SECRET-KEY-1" + filler("Q7", 58),
    "AKIA" + filler("Q7", 16),
    "ghp_" + filler("aB3", 36),
    "github_pat_" + filler("aB3_", 82),
    "glpat-" + filler("aB3", 20),
    "sk-" + filler("a1", 32),
    "sk-ant-api03-" + filler("aB-", 90),
    "sk_live_" + filler("aB3", 24),
    "hf_" + filler("aB", 34),
    "npm_" + filler("aB3", 36),
    "AIza" + filler("aB3", 35),
    "xoxb-" + filler("1", 11) + "-" + filler("aB3", 24),
    "eyJ" + filler("aB3", 17) + ".eyJ" + filler("aB3", 30) + "." + filler("aB3", 43),
    std::string("postgres://app:") + "tr0ub4dor@db/main",
    "AWS_SECRET_ACCESS_KEY = \"" + filler("aB3/", 40),
    "Authorization: Bearer " + filler("aB3", 30),
    "the-gateway's-own",
};

struct Screening : testing::Test {
  const Screen screen{{.policy = {.keep_local = {"(?i)confidential", "机密🦊", "z.*[!?]"}},
                       .keys = {{"laptop", "the-gateway's-own"}}}};
};

TEST_F(Screening, FindsEachCredentialAnywhereInTheRequest) {
  for (const std::string& credential : credentials) {
    const std::string text = "see\n" + credential + "\n";
    for (const std::string& body : {body_with(text), body_with("{\"cut\":" + as_json(text)),
                                    "{\"tools\":[{" + as_json(text) + ":1}]}"}) {
      EXPECT_EQ(screen.inspect(body), Hold::credential) << body;
    }
  }
}

TEST_F(Screening, FindsACredentialAmongAnyText) {
  EXPECT_TRUE(rc::check([&] {
    const auto text =
        rc::gen::container<std::string>(rc::gen::elementOf(std::string("au0\\\"{ \n")));
    std::string held = *text + " " + *rc::gen::elementOf(credentials) + " " + *text;
    for (int depth = *rc::gen::inRange(0, 4); depth > 0; --depth) {
      held = as_json(held);
    }
    RC_ASSERT(screen.inspect(body_with(held)) == Hold::credential);
  }));
}

TEST_F(Screening, FindsAKeyWithNoKnownPrefixInEachLanguagesNotation) {
  for (std::string text :
       {R"(os.environ["AZURE_API_KEY"] = "#")", R"(apiKey := "#")", R"(api_key: str = "#")",
        R"(const API_KEY: &str = "#")", R"(var apiKey string = "#")", "'api_key' => '#'",
        "apiKey = `#`", "API_KEY\t= #", R"x(Setenv("API_KEY", "#"))x",
        R"(headers["Authorization"] = "Bearer #")", R"x(Set("Authorization", "Bearer #"))x",
        "Authorization: Token #", "Authorization: #"}) {
    text.replace(text.find('#'), 1, std::string(16, 'c') + std::string(16, '7'));
    EXPECT_EQ(screen.inspect(body_with(text)), Hold::credential) << text;
  }
}

TEST_F(Screening, LetsOrdinaryCodeLeave) {
  for (const char* text :
       {"api_key = os.environ['OPENAI_API_KEY']", "token = tokeni_er_for_the_current_model",
        "task-runner-configuration-for-the-2nd-build-stage", "https://example.com:8080/a@b",
        "postgres://user:password@localhost/db", "redis://:${PASSWORD}@cache",
        "-----BEGIN PUBLIC KEY-----", "Authorization: Bearer $TOKEN"}) {
    EXPECT_EQ(screen.inspect(body_with(text)), std::nullopt) << text;
  }
}

TEST_F(Screening, SeesPatternsThroughEscapes) {
  EXPECT_EQ(screen.inspect(R"(["\u0043onfidential"])"), Hold::pattern);
  EXPECT_EQ(screen.inspect(body_with(R"({"q":"\u673a\u5bc6\ud83e\udd8a)")), Hold::pattern);
}

TEST_F(Screening, ReadsAMessagesPartsAsOneText) {
  EXPECT_EQ(screen.inspect(R"({"content":[{"text":"Confi"},{"type":"image"},{"text":"dential"}]})"),
            Hold::pattern);
}

TEST(ScreenedNumbers, HaveTheDigitsThatWouldBeSent) {
  const Screen screen({.policy = {.keep_local = {R"(^52\.5200$)", "12345678901234567890123"}}});
  EXPECT_EQ(screen.inspect(R"({"latitude":52.5200})"), Hold::pattern);
  EXPECT_EQ(screen.inspect(R"({"account":12345678901234567890123})"), Hold::pattern);
  EXPECT_EQ(screen.inspect(R"({"latitude":52.52,"account":null})"), std::nullopt);
}

TEST_F(Screening, HoldsWhatItCannotRead) {
  EXPECT_EQ(screen.inspect("{"), Hold::unscreened);
  EXPECT_EQ(screen.inspect(body_with(std::string(100'000, 'z'))), Hold::unscreened);
}

TEST_F(Screening, ItsOwnPatternsStayLinearOnRepetitiveText) {
  for (const char* unit : {"eyJ", "-eyJ", "://", "://a:", " sk-", "token=", "AKIA", "a", "\\"}) {
    const std::string text = filler(unit, 200'000);
    EXPECT_EQ(screen.inspect(body_with(text)), std::nullopt) << unit;
    for (const std::string& expression : credential_patterns()) {
      const config::Pattern counted(expression);  // which gives up past linear time
      EXPECT_EQ(counted.search(std::array{std::string_view(text)}), config::Match::no)
          << expression;
    }
  }
}

// The costly text can be searched to its end only with the steps that a long one before it earns.
// So alone, it passes only if it is remembered.
TEST_F(Screening, RemembersATextOnlyUnderTheSaltThatSentIt) {
  const std::string costly = as_json(std::string(2000, 'z'));
  ASSERT_EQ(screen.inspect(costly, 1), Hold::unscreened);
  ASSERT_EQ(screen.inspect("[" + as_json(std::string(500'000, ' ')) + "," + costly + "]", 1),
            std::nullopt);
  EXPECT_EQ(screen.inspect(costly, 1), std::nullopt);
  EXPECT_EQ(screen.inspect(costly, 2), Hold::unscreened);
}

TEST_F(Screening, WhatItHasReadBeforeChangesNoVerdict) {
  const std::vector<std::string> clean{"Confi", "dential", "AKIA", "Q7Q7Q7Q7Q7Q7Q7Q7", "\\u0043"};
  std::mt19937 random(1);
  int held = 0;
  for (int turn = 0; turn < 200; ++turn) {
    const std::string& one = clean[random() % clean.size()];
    const std::string& two = clean[random() % clean.size()];
    const bool meets = one + two == "Confidential" || one + two == "AKIA" + clean[3];
    const std::string parts = R"([{"text":)" + as_json(one) + R"(},{"text":)" + as_json(two) + "}]";
    ASSERT_EQ(screen.inspect("[" + as_json(one) + "," + as_json(two) + "]"), std::nullopt);
    ASSERT_EQ(screen.inspect(parts).has_value(), meets) << parts;
    ASSERT_EQ(screen.inspect(body_with(one + two)).has_value(), meets) << parts;
    held += meets ? 1 : 0;
  }
  EXPECT_GT(held, 5);
}

}  // namespace
}  // namespace headgate::policy
