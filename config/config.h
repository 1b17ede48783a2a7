// The configuration as plain structs. What load() returns is valid: names are unique, paths are
// absolute, keys are read from the environment, and the safe defaults hold. A default Config is
// valid too. docs/configuration.md describes the file.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace headgate::config {

using Seconds = std::chrono::duration<double>;

// The message names the cause and the likely fix, after the file and line if there is a file.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Listen {
  std::string host = "127.0.0.1";  // an IP address, without brackets
  std::uint16_t port = 8080;       // 0 takes any free port
  bool operator==(const Listen&) const = default;
};

Listen parse_listen(std::string_view text);  // the HOST:PORT of --listen. Throws Error

enum class EngineType : std::uint8_t {
  fast_single,
  tp_general,
  remote,  // `headgate engine` on another box
  openai,  // any OpenAI-compatible server
};

inline constexpr std::size_t most_devices = 8;

// What an engine's entry and the command line can both set.
struct Settings {
  std::optional<std::int32_t> context;
  std::optional<std::int32_t> max_concurrency;
  std::optional<std::string> quantize;  // "q4" or "q8"
  bool kv_cache_q8 = false;
  bool speculation = true;
  std::optional<std::string> drafter;       // a path or a Hugging Face name, for hub::resolve
  std::optional<std::uint64_t> host_cache;  // bytes

  bool operator==(const Settings&) const = default;
};

// As options of the command line, leaving out the defaults: {"--kv-cache", "q8"}.
std::vector<std::string> to_arguments(const Settings& settings);

// Bytes, from "8GB", "1.5 GiB" or "512M", and 0 from "0", "off" or "none". Throws Error.
std::uint64_t parse_size(std::string_view text);

// From "33ms", "1.5s", "10m" or "2h", up to a day. Throws Error.
Seconds parse_duration(std::string_view text);

// When one of our engines holds its devices. By default that is always, unless it takes turns.
struct Residency {
  bool on_demand = false;               // it first loads for a request, not at the start
  std::optional<Seconds> unload_after;  // so long without a request
  std::optional<bool> exclusive;        // it shares no device; by default so on cards
  bool operator==(const Residency&) const = default;
};

// Another machine, or another program on this one.
struct Endpoint {
  std::string url;  // without a final slash: "https://api.example.com/v1", "wss://attic:8081"
  std::string key;  // empty if it needs none
  std::optional<std::filesystem::path> ca_file;  // trusted instead of the system's authorities
  bool operator==(const Endpoint&) const = default;
};

struct Engine {
  std::string name;  // letters, digits and ._- only, so it is safe in a header or a label
  EngineType type = EngineType::fast_single;
  std::string model;  // the name that clients ask for

  // Of an engine on this machine.
  std::string checkpoint;            // a path or a Hugging Face name, for hub::resolve
  std::vector<std::string> devices;  // a rank each: all "cpu" or all "cuda:N"; they may repeat
  Settings settings;                 // an `openai` engine may have the context and the concurrency
  Residency residency;               // a `remote` engine has it too

  // Of the others.
  Endpoint endpoint;
  std::string fingerprint;     // remote: the SHA-256 of its certificate, in lower-case hexadecimal
  std::string upstream_model;  // openai: empty for the one that the server lists
  std::optional<bool> images;  // openai: whether it accepts them, if the server does not say

  bool operator==(const Engine&) const = default;
  bool is_child() const {
    return type == EngineType::fast_single || type == EngineType::tp_general;
  }
};

bool share_a_device(const Engine& one, const Engine& other);

// Whether two engines cannot be loaded at once: they have a device in common, and one is exclusive.
bool take_turns(const Engine& one, const Engine& other);

// For a million tokens, in the budget's unit.
struct Price {
  double input = 0;
  double cached_input = 0;
  double output = 0;
  // Of input that the provider stores, which never costs less than other input. If unset, a write
  // is charged at twice `input`, but reserved only for a request that asks for caching.
  std::optional<double> cache_write;

  // The default is that of an hour's cache, the longest that a client may choose.
  double cache_write_or_default() const { return cache_write.value_or(2 * input); }
  bool operator==(const Price&) const = default;
};

enum class CloudType : std::uint8_t { openai, anthropic };

struct Cloud {
  std::string name;  // as an engine's, and different from every engine's
  CloudType type = CloudType::openai;
  std::string model;  // the local model that it stands in for; empty for the only one
  Endpoint endpoint;
  std::string upstream_model;
  Price price;
  std::int32_t max_output = 8192;  // most tokens of one answer
  bool images = false;             // whether it accepts them
  bool operator==(const Cloud&) const = default;
};

// Throws Error if it has the name of one of their models, or stands in for none of them.
void check_cloud(const Cloud& cloud, const std::vector<Engine>& engines);

template <class T>
struct ByClass {
  T chat;
  T agent;
};

struct Target {
  Seconds first_token;
  Seconds per_token;
};

enum class OverflowCause : std::uint8_t { busy, down, too_long, images };

// For a local day, and a local calendar month.
struct Budget {
  std::optional<double> daily;
  std::optional<double> monthly;
};

struct Policy {
  ByClass<Target> targets{{Seconds(1.5), Seconds(0.033)}, {Seconds(5), Seconds(0.05)}};
  std::set<OverflowCause> overflow_on{OverflowCause::busy, OverflowCause::down};
  ByClass<Seconds> overflow_after{Seconds(2), Seconds(60)};
  std::int32_t max_queue = 256;         // most requests that wait for an engine
  Budget budget;                        // has a limit whenever there is a cloud
  double chat_share = 0.2;              // of every budget, which agents cannot spend
  std::vector<std::string> keep_local;  // each compiles as a Pattern
};

struct Key {
  std::string name;
  std::string secret;
  bool cloud = false;
  bool admin = false;
  std::vector<std::string> models;  // and clouds, that it may ask for; none for all
  std::optional<std::int32_t> requests_per_minute;
  std::optional<std::int32_t> max_concurrency;
  Budget budget;
  std::string cache;  // keys that name the same share cached prompts
};

// PEM files.
struct Tls {
  std::filesystem::path certificate;  // with its chain
  std::filesystem::path key;
  bool operator==(const Tls&) const = default;
};

// $XDG_STATE_HOME/headgate, ~/.local/state/headgate, or with no home /var/lib/headgate.
std::filesystem::path default_state_dir();

struct Config {
  Listen listen;
  std::optional<Tls> tls;
  Seconds drain{60};  // how long requests may go on after SIGTERM
  std::filesystem::path state_dir = default_state_dir();
  std::vector<Engine> engines;  // none leaves them to `headgate serve MODEL`
  std::vector<Cloud> cloud;     // in order of preference
  Policy policy;
  std::vector<Key> keys;
};

// Reads `file`, or gives the defaults without one. `listen` is the command line's HOST:PORT, which
// replaces the file's.
Config load(const std::optional<std::filesystem::path>& file,
            const std::optional<std::string>& listen = std::nullopt);

// Whether a host name or an IP address, bracketed or not, can only mean this machine.
bool is_loopback(std::string_view host);

// Whether it is of a kind that the internet does not route: a private or link-local address, a name
// without dots, or one in a domain for home networks.
bool is_private(std::string_view host);

std::string to_string(const Listen& listen);  // "127.0.0.1:8080", "[::1]:8080"
std::string_view to_string(EngineType type);  // as in the file: "fast-single"
std::string_view to_string(CloudType type);
std::string_view to_string(OverflowCause cause);

}  // namespace headgate::config
