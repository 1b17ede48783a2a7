#include "config/config.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <strings.h>

#include <cstdlib>

namespace headgate::config {

std::filesystem::path default_state_dir() {
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && *state == '/') {
    return std::filesystem::path(state) / "headgate";
  }
  const char* home = std::getenv("HOME");
  if (home != nullptr && *home == '/') {
    return std::filesystem::path(home) / ".local/state/headgate";
  }
  return "/var/lib/headgate";
}

bool is_loopback(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  const std::string name(host);
  if (name.find('\0') != std::string::npos) {
    return false;
  }
  if (in_addr v4{}; inet_pton(AF_INET, name.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> 24 == 127;
  }
  if (in6_addr v6{}; inet_pton(AF_INET6, name.c_str(), &v6) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&v6) || (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == 127);
  }
  return strcasecmp(name.c_str(), "localhost") == 0;
}

std::string to_string(const Listen& listen) {
  if (listen.host.find(':') != std::string::npos) {
    return fmt::format("[{}]:{}", listen.host, listen.port);
  }
  return fmt::format("{}:{}", listen.host, listen.port);
}

std::string_view to_string(EngineType type) {
  return type == EngineType::fast_single ? "fast-single" : "tp-general";
}

std::string_view to_string(OverflowCause cause) {
  return cause == OverflowCause::busy ? "busy" : "down";
}

}  // namespace headgate::config
