#include "net/url.h"

#include <boost/url/encode.hpp>
#include <boost/url/parse.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>
#include <fmt/core.h>

namespace headgate::net {

Url parse_url(std::string_view text, const UrlKind& kind) {
  const auto url = boost::urls::parse_uri(text);
  const std::string scheme = url ? std::string(boost::urls::to_string(url->scheme_id())) : "";
  const bool secure = scheme == kind.secure;
  if ((!secure && scheme != kind.plain) || url->encoded_host().empty() ||
      (url->has_port() && url->port_number() == 0)) {
    throw BadUrl(fmt::format("expected a URL such as {}", kind.example));
  }
  // Boost 1.81 ends the host of http://127.0.0.1.example.com early, and takes the rest for a path.
  if (!url->encoded_path().empty() && !url->is_path_absolute()) {
    throw BadUrl("a host name that starts with an IP address is not supported");
  }
  const char* usual_port = secure ? "443" : "80";
  Url parts{.secure = secure,
            .host = url->host_address(),
            .host_is_name = url->host_type() == boost::urls::host_type::name,
            .port = url->has_port() ? std::string(url->port()) : usual_port,
            .authority = std::string(url->encoded_host_and_port()),
            .path = std::string(url->encoded_path()),
            .has_fragment = url->has_fragment()};
  if (url->has_userinfo()) {
    parts.login = url->user() + ":" + url->password();
  }
  if (url->has_query()) {
    parts.query = std::string(url->encoded_query());
  }
  return parts;
}

std::string percent_encoded(std::string_view text, const char* keep) {
  return boost::urls::encode(text, boost::urls::unreserved_chars + keep);
}

}  // namespace headgate::net
