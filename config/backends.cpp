#include "config/backends.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/fields.h"
#include "net/url.h"

namespace headgate::config {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view digits = "0123456789";

std::string read_checkpoint(const Value& value) {
  std::string written = value.text();
  const fs::path path = value.path();
  std::error_code error;
  if (fs::exists(path, error)) {
    return path;
  }
  const fs::path name = written.substr(0, written.find_first_of("@:"));
  const bool hub_name = std::ranges::count(name.native(), '/') == 1 &&
                        std::isalnum(static_cast<unsigned char>(written[0])) != 0 &&
                        name.extension() != ".gguf" && !fs::exists(path.parent_path(), error);
  if (!hub_name) {
    value.fail(fmt::format("{} does not exist; give a model's path, or its Hugging Face owner/name",
                           path.string()));
  }
  return written;
}

std::string read_device(const Value& value) {
  std::string device = value.text();
  if (device == "cpu") {
    return device;
  }
  if (!device.starts_with("cuda:") || device.size() < 6 || device.size() > 8 ||
      device.find_first_not_of(digits, 5) != std::string::npos) {
    value.fail(fmt::format("`{}` is not a device; {}", device,
                           device.find(',') != std::string::npos
                               ? R"(quote each on its own, as in ["cuda:0", "cuda:1"])"
                               : R"(use cpu, or "cuda:0" and up)"));
  }
  return fmt::format("cuda:{}", std::stoi(device.substr(5)));
}

std::vector<std::string> read_devices(const Value& value, EngineType type) {
  std::vector<std::string> devices;
  for (const Value& item : value.items()) {
    devices.push_back(read_device(item));
    if ((devices.back() == "cpu") != (devices.front() == "cpu")) {
      item.fail("an engine runs on cards or on the CPU, not on both; give each its own engine");
    }
  }
  if (devices.empty()) {
    value.fail(R"(an engine needs a device; give [cpu] or ["cuda:0"])");
  }
  if (devices.size() > 1 && type == EngineType::fast_single) {
    value.fail("fast-single runs on one device; use `type: tp-general` for several");
  }
  if (devices.size() > most_devices) {
    value.fail(fmt::format("an engine runs on at most {} devices; give the others a second engine",
                           most_devices));
  }
  return devices;
}

std::uint64_t read_size(const Value& value) {
  const std::string text = value.text();
  return value.locate([&] { return parse_size(text); });
}

Settings read_settings(const Value& item) {
  static constexpr std::array<std::string_view, 2> quantisations{"q4", "q8"};
  static constexpr std::array<std::string_view, 2> caches{"auto", "q8"};
  Settings settings;
  read_into(settings.context, item, "context", &Value::count);
  read_into(settings.max_concurrency, item, "max_concurrency", &Value::count);
  if (const auto quantize = item.find("quantize")) {
    settings.quantize = quantisations[quantize->choice(quantisations)];
  }
  if (const auto cache = item.find("kv_cache")) {
    settings.kv_cache_q8 = caches[cache->choice(caches)] == "q8";
  }
  read_into(settings.speculation, item, "speculation", &Value::boolean);
  read_into(settings.drafter, item, "drafter", read_checkpoint);
  read_into(settings.host_cache, item, "host_cache", read_size);
  return settings;
}

// What an entry's URL may be.
struct UrlRule {
  net::UrlKind kind;
  bool (*may_be_plain)(std::string_view host);
};

constexpr UrlRule cloud_url{{"http", "https", "https://api.example.com/v1"}, is_loopback};
constexpr UrlRule server_url{{"http", "https", "http://192.168.1.20:8000/v1"}, is_private};
constexpr UrlRule remote_url{net::websocket_url, is_loopback};

std::string read_url(const Value& value, const UrlRule& rule) {
  std::string text = value.text();
  text.erase(text.find_last_not_of('/') + 1);
  net::Url url;
  try {
    url = net::parse_url(text, rule.kind);
  } catch (const net::BadUrl& error) {
    value.fail(error.what());
  }
  if (url.login || url.query || url.has_fragment) {
    value.fail("a URL holds no user, query or fragment; give a key with `key_env`");
  }
  if (!url.secure && !rule.may_be_plain(url.host)) {
    value.fail(fmt::format("{} would send prompts and the key unencrypted; use {}", rule.kind.plain,
                           rule.kind.secure));
  }
  for (const std::string_view path : {"/chat/completions", "/completions", "/messages"}) {
    if (text.ends_with(path)) {
      value.fail(fmt::format("give the API's root, without {}", path));
    }
  }
  return text;
}

Endpoint read_endpoint(const Value& item, const UrlRule& rule) {
  Endpoint endpoint{.url = read_url(item.require("url", rule.kind.example), rule)};
  endpoint.key = read_secret(item);
  read_into(endpoint.ca_file, item, "ca_file", read_pem_path);
  return endpoint;
}

// As `headgate engine` prints it, or as openssl does.
std::string read_fingerprint(const Value& value) {
  std::string hex;
  for (const unsigned char c : value.text()) {
    if (c != ':') {
      hex += static_cast<char>(std::tolower(c));
    }
  }
  if (hex.size() != 64 || hex.find_first_not_of("0123456789abcdef") != std::string::npos) {
    value.fail("expected the 64 hexadecimal digits that `headgate engine` prints");
  }
  return hex;
}

// No rule of the policy applies to an engine.
void check_trust(const Value& item, const std::string& url, const UrlRule& rule) {
  bool trusted = false;
  read_into(trusted, item, "trusted", &Value::boolean);
  if (!trusted && !is_private(net::parse_url(url, rule.kind).host)) {
    item.require("url", "").fail(
        "this address may be outside your network, and an engine gets every prompt, with no "
        "budget; list a provider under `cloud`, or add `trusted: true` if the machine is yours");
  }
}

void refuse_foreign_keys(const Value& item, EngineType type) {
  using Keys = std::vector<std::string_view>;
  const Keys child{"checkpoint", "devices",   "context",      "max_concurrency",
                   "quantize",   "kv_cache",  "speculation",  "drafter",
                   "host_cache", "on_demand", "unload_after", "exclusive"};
  const Keys remote{"url",     "key_env",     "key_file",  "ca_file",     "trusted",
                    "devices", "fingerprint", "on_demand", "unload_after"};
  const Keys server{"url",     "key_env",         "key_file",       "ca_file", "trusted",
                    "context", "max_concurrency", "upstream_model", "images",  "devices"};
  const Keys& own = type == EngineType::remote   ? remote
                    : type == EngineType::openai ? server
                                                 : child;
  for (const Keys* keys : {&child, &remote, &server}) {
    for (const std::string_view key : *keys) {
      if (const auto value = item.find(key); value && std::ranges::count(own, key) == 0) {
        value->fail(fmt::format("an engine of `type: {}` has no such setting; it takes {}",
                                to_string(type), fmt::join(own, ", ")));
      }
    }
  }
}

Engine read_engine(const Value& item, Names& names) {
  Engine engine;
  engine.name = read_name(item, names);
  engine.type = read_enum(item.require("type", "fast-single"), EngineType::openai);
  refuse_foreign_keys(item, engine.type);
  const bool remote = engine.type == EngineType::remote;
  if (!remote || item.find("model")) {
    engine.model = item.require("model", "qwen").text();
  }
  engine.settings = read_settings(item);
  read_into(engine.residency.on_demand, item, "on_demand", &Value::boolean);
  read_into(engine.residency.unload_after, item, "unload_after", &Value::duration);
  read_into(engine.residency.exclusive, item, "exclusive", &Value::boolean);
  if (engine.is_child()) {
    engine.checkpoint = read_checkpoint(item.require("checkpoint", "~/models/qwen"));
    engine.devices = read_devices(item.require("devices", "[cpu]"), engine.type);
    return engine;
  }
  const UrlRule& rule = remote ? remote_url : server_url;
  engine.endpoint = read_endpoint(item, rule);
  check_trust(item, engine.endpoint.url, rule);
  for (const Value& device : list(item, "devices")) {
    engine.devices.push_back(device.text());
  }
  read_into(engine.fingerprint, item, "fingerprint", read_fingerprint);
  read_into(engine.upstream_model, item, "upstream_model", &Value::text);
  read_into(engine.images, item, "images", &Value::boolean);
  return engine;
}

// A box that names no model serves the only one that the other engines name.
Names name_models(std::vector<Engine>& engines, const std::vector<Value>& items) {
  Names models;
  for (const Engine& engine : engines) {
    models.insert(engine.model);
  }
  models.erase("");
  for (std::size_t index = 0; index < engines.size(); ++index) {
    if (engines[index].model.empty()) {
      engines[index].model =
          models.size() == 1 ? *models.begin() : items[index].require("model", "qwen").text();
    }
  }
  return models;
}

Price read_price(const Value& value, CloudType type) {
  Price price;
  price.input = value.require("input", "1.0").amount();
  price.output = value.require("output", "2.0").amount();
  price.cached_input = price.input;
  read_into(price.cached_input, value, "cached_input", &Value::amount);
  if (price.cached_input > price.input) {
    value.fail("`cached_input` is above `input`; are they swapped?");
  }
  // Anthropic is known to bill writes, so every request reserves them. Most others bill none.
  if (type == CloudType::anthropic) {
    price.cache_write = price.cache_write_or_default();
  }
  read_into(price.cache_write, value, "cache_write", &Value::amount);
  return price;
}

Cloud read_cloud(const Value& item, Names& names, const std::vector<Engine>& engines,
                 const Names& models) {
  Cloud cloud;
  const auto check = [&] { check_cloud(cloud, engines); };
  cloud.name = read_name(item, names);
  item.locate(check);
  cloud.type = read_enum(item.require("type", "openai"), CloudType::anthropic);
  if (models.size() > 1 || item.find("model")) {
    const Value model = item.require("model", models.empty() ? "" : *models.begin());
    cloud.model = model.text();
    model.locate(check);
  }
  cloud.endpoint = read_endpoint(item, cloud_url);
  cloud.upstream_model = item.require("upstream_model", "the-provider's-name").text();
  cloud.price = read_price(item.require("price", "{input: 1.0, output: 2.0}"), cloud.type);
  read_into(cloud.max_output, item, "max_output", &Value::count);
  read_into(cloud.images, item, "images", &Value::boolean);
  return cloud;
}

}  // namespace

void read_backends(const Value& top, Config& config) {
  Names names;
  const std::vector<Value> engines = list(top, "engines");
  for (const Value& item : engines) {
    config.engines.push_back(read_engine(item, names));
  }
  const Names models = name_models(config.engines, engines);
  for (const Value& item : list(top, "cloud")) {
    config.cloud.push_back(read_cloud(item, names, config.engines, models));
  }
}

}  // namespace headgate::config
