#include "config/config.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace headgate::config {
namespace {

using Address = std::array<std::uint8_t, 16>;  // IPv6, into which IPv4 is mapped

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::optional<Address> parse_address(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  const std::string text =
      (host.find(':') == std::string_view::npos ? "::ffff:" : "") + std::string(host);
  Address address{};
  const bool valid = text.find('\0') == std::string::npos &&
                     inet_pton(AF_INET6, text.c_str(), address.data()) == 1;
  return valid ? std::optional(address) : std::nullopt;
}

bool within(const Address& address, std::string_view network, int prefix) {
  const Address first = *parse_address(network);
  const int bits = prefix + (network.find(':') == std::string_view::npos ? 96 : 0);
  for (int bit = 0; bit < bits; ++bit) {
    if (((address[bit / 8] ^ first[bit / 8]) & (0x80 >> bit % 8)) != 0) {
      return false;
    }
  }
  return true;
}

// Of a unit in lower case; 0 if it is none. GB is decimal; GiB and a bare G are binary.
double unit_bytes(std::string_view unit) {
  if (unit == "b" || unit.empty()) {
    return unit.empty() ? 0 : 1;
  }
  const std::size_t prefix = std::string_view("kmgt").find(unit.front());
  const std::string_view rest = unit.substr(1);
  if (prefix == std::string_view::npos ||
      (rest != "b" && !std::string_view("ib").starts_with(rest))) {
    return 0;
  }
  return std::pow(rest == "b" ? 1000 : 1024, prefix + 1);
}

// Exact, in the largest unit that divides it.
std::string size_text(std::uint64_t bytes) {
  for (const auto& [unit, size] :
       {std::pair{"GiB", 1 << 30}, {"GB", 1'000'000'000}, {"MiB", 1 << 20}, {"MB", 1'000'000}}) {
    if (bytes % size == 0) {
      return bytes == 0 ? "off" : fmt::format("{}{}", bytes / size, unit);
    }
  }
  return fmt::format("{}B", bytes);
}

}  // namespace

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
  const auto address = parse_address(host);
  return address ? within(*address, "127.0.0.0", 8) || within(*address, "::1", 128)
                 : lower_case(host) == "localhost";
}

bool is_private(std::string_view host) {
  // 100.64.0.0/10 is where overlay networks such as Tailscale put their machines.
  constexpr std::pair<std::string_view, int> networks[] = {
      {"10.0.0.0", 8},    {"172.16.0.0", 12}, {"192.168.0.0", 16}, {"169.254.0.0", 16},
      {"100.64.0.0", 10}, {"fc00::", 7},      {"fe80::", 10}};
  constexpr std::string_view domains[] = {".local", ".lan", ".internal", ".home.arpa"};
  if (const auto address = parse_address(host)) {
    return is_loopback(host) || std::ranges::any_of(networks, [&](const auto& network) {
             return within(*address, network.first, network.second);
           });
  }
  // A resolver reads a name that starts with a digit, such as 134744072, as an address.
  const std::string name = lower_case(host);
  const bool bare = name.find_first_of(".:%") == std::string::npos && !name.empty() &&
                    std::isdigit(static_cast<unsigned char>(name.front())) == 0;
  return bare || std::ranges::any_of(domains, [&](auto domain) { return name.ends_with(domain); });
}

std::vector<std::string> to_arguments(const Settings& settings) {
  std::vector<std::string> arguments;
  const auto add = [&](const char* option, std::string value) {
    arguments.emplace_back(option);
    arguments.push_back(std::move(value));
  };
  if (settings.context) {
    add("--context", std::to_string(*settings.context));
  }
  if (settings.max_concurrency) {
    add("--max-concurrency", std::to_string(*settings.max_concurrency));
  }
  if (settings.quantize) {
    add("--quantize", *settings.quantize);
  }
  if (settings.kv_cache_q8) {
    add("--kv-cache", "q8");
  }
  if (!settings.speculation) {
    add("--speculation", "off");
  }
  if (settings.drafter) {
    add("--drafter", *settings.drafter);
  }
  if (settings.host_cache) {
    add("--host-cache", size_text(*settings.host_cache));
  }
  return arguments;
}

std::uint64_t parse_size(std::string_view text) {
  constexpr double most_bytes = 0x1p50;
  const std::string lower = lower_case(text);
  if (lower == "0" || lower == "off" || lower == "none" || lower == "false" || lower == "no") {
    return 0;
  }
  double number = -1;
  const char* end = lower.data() + lower.size();
  std::string_view unit(std::from_chars(lower.data(), end, number, std::chars_format::fixed).ptr,
                        end);
  unit.remove_prefix(std::min(unit.find_first_not_of(' '), unit.size()));
  const double bytes = number * unit_bytes(unit);
  if (unit_bytes(unit) == 0 || std::isnan(bytes) || bytes < 0 || bytes > most_bytes) {
    throw Error(fmt::format(
        "expected a size with its unit, such as 8GB, 1.5 GiB or 512MiB, or `off`, not `{}`", text));
  }
  return std::llround(bytes);
}

Seconds parse_duration(std::string_view text) {
  constexpr std::pair<std::string_view, double> units[] = {
      {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
  constexpr double day = 86400;
  double number = -1;
  const char* past = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  std::string_view unit = text.substr(past - text.data());
  unit.remove_prefix(unit.starts_with(' ') ? 1 : 0);
  for (const auto& [name, seconds] : units) {
    if (name == unit && number >= 0 && number * seconds <= day) {
      return Seconds(number * seconds);
    }
  }
  throw Error(fmt::format(
      "expected a time of up to 24h with its unit, such as 33ms, 1.5s or 2m, not `{}`", text));
}

bool share_a_device(const Engine& one, const Engine& other) {
  return std::ranges::find_first_of(one.devices, other.devices) != one.devices.end();
}

bool take_turns(const Engine& one, const Engine& other) {
  const auto is_exclusive = [](const Engine& engine) {
    return engine.residency.exclusive.value_or(engine.devices[0] != "cpu");
  };
  return one.is_child() && other.is_child() && share_a_device(one, other) &&
         (is_exclusive(one) || is_exclusive(other));
}

void check_cloud(const Cloud& cloud, const std::vector<Engine>& engines) {
  std::set<std::string> models;
  std::ranges::transform(engines, std::inserter(models, models.end()), &Engine::model);
  if (models.contains(cloud.name)) {
    throw Error(fmt::format(
        "the cloud {} has the model's name, and would get its requests; rename it", cloud.name));
  }
  if (!models.empty() && !cloud.model.empty() && !models.contains(cloud.model)) {
    throw Error(
        fmt::format("no engine serves `{}`, for which the cloud {} stands in; set its `model` to "
                    "{}, and give the provider's own name as `upstream_model`",
                    cloud.model, cloud.name, fmt::join(models, " or ")));
  }
}

std::string to_string(const Listen& listen) {
  if (listen.host.find(':') != std::string::npos) {
    return fmt::format("[{}]:{}", listen.host, listen.port);
  }
  return fmt::format("{}:{}", listen.host, listen.port);
}

std::string_view to_string(EngineType type) {
  return std::array{"fast-single", "tp-general", "remote", "openai"}.at(static_cast<int>(type));
}

std::string_view to_string(CloudType type) {
  return type == CloudType::openai ? "openai" : "anthropic";
}

std::string_view to_string(OverflowCause cause) {
  return std::array{"busy", "down", "too_long", "images"}.at(static_cast<int>(cause));
}

}  // namespace headgate::config
