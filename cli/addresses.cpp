#include "cli/addresses.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <memory>
#include <sstream>
#include <tuple>

#include "cli/certificate.h"

namespace headgate::cli {
namespace {

std::string url_of(const config::Config& config, std::string host) {
  return (config.tls ? "https://" : "http://") +
         config::to_string(config::Listen{std::move(host), config.listen.port});
}

// The kernel lists the default routes by preference.
std::string default_interface() {
  std::ifstream routes("/proc/net/route");
  for (std::string line; std::getline(routes, line);) {
    std::string interface;
    std::string destination;
    std::istringstream fields(line);
    if (fields >> interface >> destination && destination == "00000000") {
      return interface;
    }
  }
  return "";
}

bool leads_to_guests(std::string_view interface) {
  return std::ranges::any_of(std::array{"docker", "br-", "virbr", "podman", "lxdbr", "cni"},
                             [&](const char* prefix) { return interface.starts_with(prefix); });
}

// Those of the default route come first, and IPv4 before IPv6.
std::vector<std::string> machine_addresses(bool with_ipv6) {
  ifaddrs* first = nullptr;
  getifaddrs(&first);
  const std::shared_ptr<ifaddrs> owner(first, freeifaddrs);
  const std::string main = default_interface();
  std::vector<std::tuple<bool, bool, std::string>> ranked;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    const bool wanted = (family == AF_INET || (family == AF_INET6 && with_ipv6)) &&
                        (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP &&
                        (entry->ifa_name == main || !leads_to_guests(entry->ifa_name));
    const socklen_t size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::array<char, NI_MAXHOST> host{};
    // One with a zone, as in fe80::1%eth0, means nothing on another machine.
    if (wanted &&
        getnameinfo(entry->ifa_addr, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) ==
            0 &&
        std::ranges::count(host, '%') == 0) {
      ranked.emplace_back(entry->ifa_name != main, family == AF_INET6, host.data());
    }
  }
  std::ranges::sort(ranked);
  std::vector<std::string> addresses;
  std::ranges::transform(ranked, std::back_inserter(addresses),
                         [](const auto& entry) { return std::get<std::string>(entry); });
  return addresses;
}

}  // namespace

bool is_wildcard(const std::string& host) {
  return host == "0.0.0.0" || host == "::";
}

std::string local_url(const config::Config& config) {
  const std::string& host = config.listen.host;
  const char* loopback = host == "::" ? "::1" : "127.0.0.1";
  return url_of(config, is_wildcard(host) ? loopback : host);
}

std::vector<std::string> client_urls(const config::Config& config) {
  const std::string& bound = config.listen.host;
  std::vector<std::string> hosts;
  if (config.tls) {
    hosts = read_certificate(config.tls->certificate).hosts;
    std::erase_if(hosts, [&](const std::string& host) {
      return config::is_loopback(host) != config::is_loopback(bound);
    });
  }
  if (hosts.empty() && is_wildcard(bound)) {
    hosts = machine_addresses(bound == "::");
  }
  std::ranges::transform(hosts, hosts.begin(), std::bind_front(url_of, std::cref(config)));
  return hosts.empty() ? std::vector{local_url(config)} : hosts;
}

}  // namespace headgate::cli
