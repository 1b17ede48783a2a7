#include "gateway/http/sse.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace headgate::http {
namespace {

using Events = std::vector<SseEvent>;

TEST(SseParser, FollowsTheStandard) {
  const std::pair<std::string, Events> cases[] = {
      {"data: a\ndata:b\ndata:  c\n\n", {{"", "a\nb\n c"}}},
      {": comment\n\nid: 1\nretry: 5\n\n", {}},
      {"data\n\ndata\ndata\n\ndata:", {{"", ""}, {"", "\n"}}},
      {"event: x\ndata: 1\n\ndata: 2\n\n", {{"x", "1"}, {"", "2"}}},
      {"event: x\n\ndata: a: b\n\n", {{"", "a: b"}}},
      {"\xEF\xBB\xBF"
       "data: a\r\r",
       {{"", "a"}}},
      {"data: unfinished\n", {}},
  };
  for (const auto& [bytes, events] : cases) {
    EXPECT_EQ(SseParser().feed(bytes), events) << bytes;
  }
}

TEST(SseParser, AnySplitAndAnyLineEndingGiveTheSameEvents) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    const std::string ending = std::array{"\n", "\r", "\r\n"}[random() % 3];
    Events expected(random() % 5);
    std::string bytes;
    for (SseEvent& event : expected) {
      const std::string first(random() % 9, ':');
      event.data = first + "\n" + std::to_string(random() % 100);
      for (const std::string& line :
           {std::string(": hi"), "data: " + first, "data:" + event.data.substr(first.size() + 1),
            std::string()}) {
        bytes += line + ending;
      }
    }
    SseParser parser;
    Events parsed;
    for (std::size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = random() % 6;
      std::ranges::copy(parser.feed(bytes.substr(at, size)), std::back_inserter(parsed));
    }
    ASSERT_EQ(parsed, expected);
  }
}

TEST(SseParser, RefusesAnEndlessEvent) {
  SseParser parser;
  const std::string line = "data: " + std::string(SseParser::max_event_bytes / 2, 'x') + "\n";
  EXPECT_TRUE(parser.feed(line).empty());
  EXPECT_THROW(parser.feed(line), std::length_error);
}

}  // namespace
}  // namespace headgate::http
