#include "net/url.h"

#include <gmock/gmock.h>

namespace headgate::net {
namespace {

using testing::HasSubstr;
using testing::StrEq;
using testing::ThrowsMessage;

TEST(Url, ComesApartWithItsLoginAndHostDecodedAndTheRestAsWritten) {
  const Url url = parse_url("HTTPS://ann:p%40ss@[::1]:8443/a%20b/v1?version=2#top");
  EXPECT_TRUE(url.secure);
  EXPECT_EQ(url.login, "ann:p@ss");
  EXPECT_EQ(url.host, "::1");
  EXPECT_FALSE(url.host_is_name);
  EXPECT_EQ(url.port, "8443");
  EXPECT_EQ(url.authority, "[::1]:8443");
  EXPECT_EQ(url.path, "/a%20b/v1");
  EXPECT_EQ(url.query, "version=2");
  EXPECT_TRUE(url.has_fragment);
}

TEST(Url, WithoutAPortHasItsSchemes) {
  EXPECT_EQ(parse_url("http://attic").port, "80");
  EXPECT_EQ(parse_url("https://attic").port, "443");
  EXPECT_EQ(parse_url("ws://attic", websocket_url).port, "80");
  EXPECT_EQ(parse_url("wss://attic", websocket_url).port, "443");
}

TEST(Url, ThatNamesNoServerOfItsKindIsRefusedWithoutBeingQuoted) {
  for (const char* text : {"", "attic:80", "http:///v1", "wss://ann:secret@attic", "http://a b",
                           "http://attic:", "http://attic:0", "http://attic:65536"}) {
    EXPECT_THAT([text] { parse_url(text); },
                ThrowsMessage<BadUrl>(StrEq("expected a URL such as http://host:port/v1")))
        << text;
  }
}

// Later releases of Boost read the whole name.
TEST(Url, ANameThatStartsLikeLoopbackIsNeverTakenForIt) {
  try {
    EXPECT_EQ(parse_url("http://127.0.0.1.example.com/v1").host, "127.0.0.1.example.com");
  } catch (const BadUrl& error) {
    EXPECT_THAT(error.what(), HasSubstr("starts with an IP address"));
  }
}

// The expected values are those of Python's urllib.parse.quote.
TEST(Url, EncodesAllButUnreservedCharactersAndThoseToKeep) {
  EXPECT_EQ(percent_encoded("Az09-._~ /%+&?#é"), "Az09-._~%20%2F%25%2B%26%3F%23%C3%A9");
  EXPECT_EQ(percent_encoded("a b/c:d", "/"), "a%20b/c%3Ad");
  EXPECT_EQ(percent_encoded(""), "");
}

}  // namespace
}  // namespace headgate::net
