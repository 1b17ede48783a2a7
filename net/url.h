// A server's URL in its parts. What checks a host and what connects to it both read it from here,
// so they cannot disagree on where it ends.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace headgate::net {

struct UrlKind {
  std::string_view plain;  // the scheme without TLS
  std::string_view secure;
  std::string_view example;  // for the error
};

inline constexpr UrlKind http_url{"http", "https", "http://host:port/v1"};
inline constexpr UrlKind websocket_url{"ws", "wss", "wss://attic:8081"};

struct Url {
  bool secure = false;
  std::optional<std::string> login;  // user:password, decoded
  std::string host;                  // decoded: a name, or an IP address without brackets
  bool host_is_name = false;
  std::string port;       // the scheme's, if it names none
  std::string authority;  // host and port as they are written, like all that follows
  std::string path;
  std::optional<std::string> query;  // without its question mark
  bool has_fragment = false;
};

// Quotes nothing of the URL, which may hold a password.
struct BadUrl : std::runtime_error {
  using runtime_error::runtime_error;
};

// Throws BadUrl.
Url parse_url(std::string_view text, const UrlKind& kind = http_url);

// Encodes every byte but the unreserved characters and those in `keep`.
std::string percent_encoded(std::string_view text, const char* keep = "");

}  // namespace headgate::net
