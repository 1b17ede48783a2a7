#include "gateway/backends/survey.h"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <span>

#include "gateway/api/json.h"
#include "net/url.h"

namespace headgate::backends {
namespace {

namespace json = boost::json;
using api::Flavour;

constexpr std::size_t max_reply_bytes = std::size_t{16} << 20;
constexpr std::size_t most_names_shown = 8;

struct ServerKind {
  Flavour flavour;
  std::string_view name;
  std::string_view owner;  // `owned_by` in its list of models
  // Its Prometheus gauges.
  std::string_view running;
  std::string_view waiting;
  std::string_view concurrency;
};

constexpr ServerKind kinds[] = {
    {Flavour::other, "OpenAI-compatible"},
    {Flavour::ollama, "Ollama", "library"},
    {Flavour::sglang, "SGLang", "sglang", "sglang:num_running_reqs", "sglang:num_queue_reqs"},
    {Flavour::vllm, "vLLM", "vllm", "vllm:num_requests_running", "vllm:num_requests_waiting"},
    {Flavour::llama_cpp, "llama.cpp", "llamacpp", "llamacpp:requests_processing",
     "llamacpp:requests_deferred"},
    {Flavour::ninfer, "NInfer", "ninfer", "ninfer_requests_running", "ninfer_requests_waiting",
     "ninfer_max_concurrency"},
};

const ServerKind& kind_of(Flavour flavour) {
  return *std::ranges::find(kinds, flavour, &ServerKind::flavour);
}

// Servers differ by version, so what is missing or of another type reads as empty.
const json::value& at(const json::value& document, std::string_view pointer) {
  static const json::value missing;
  json::error_code absent;
  const json::value* value = document.find_pointer(pointer, absent);
  return value != nullptr ? *value : missing;
}

std::string_view text_at(const json::value& document, std::string_view pointer) {
  const json::string* text = at(document, pointer).if_string();
  return text != nullptr ? std::string_view(*text) : "";
}

std::int32_t to_count(double number) {
  return number >= 0 && number < 1e9 ? static_cast<std::int32_t>(number) : 0;
}

std::int32_t count_at(const json::value& document, std::string_view pointer) {
  const json::value& value = at(document, pointer);
  return value.is_number() ? to_count(value.to_number<double>()) : 0;
}

std::span<const json::value> items_at(const json::value& document, std::string_view pointer) {
  const json::array* items = at(document, pointer).if_array();
  return items != nullptr ? std::span(items->data(), items->size())
                          : std::span<const json::value>();
}

bool has_item(const json::value& document, std::string_view pointer, std::string_view text) {
  return std::ranges::any_of(items_at(document, pointer),
                             [text](const json::value& item) { return text_at(item, "") == text; });
}

json::value parse(std::optional<std::string> body) {
  try {
    return body ? api::parse_json(std::move(*body)) : nullptr;
  } catch (const api::Error&) {
    return nullptr;
  }
}

// The sum of a gauge's series.
std::optional<std::int32_t> gauge(std::string_view page, std::string_view name) {
  std::optional<double> sum;
  while (!page.empty() && !name.empty()) {
    std::string_view line = page.substr(0, page.find('\n'));
    page.remove_prefix(std::min(line.size() + 1, page.size()));
    if (!line.starts_with(name) || line.find_first_of("{ ") != name.size()) {
      continue;
    }
    const std::size_t labels_end = line.rfind('}');
    line.remove_prefix(labels_end != std::string_view::npos ? labels_end + 1 : name.size());
    line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
    double value = 0;
    std::from_chars(line.begin(), line.end(), value);
    sum = sum.value_or(0) + value;
  }
  return sum ? std::optional(to_count(*sum)) : std::nullopt;
}

// Ollama lists a name without a tag as its `latest`.
const json::value* find_named(std::span<const json::value> models, std::string_view pointer,
                              const std::string& name) {
  const auto found = std::ranges::find_if(models, [&](const json::value& model) {
    const std::string_view id = text_at(model, pointer);
    return id == name || id == name + ":latest";
  });
  return found != models.end() ? &*found : nullptr;
}

// The model's entry, or null for a server that may well serve it without listing it.
const json::value* choose_model(std::span<const json::value> models, const config::Engine& config,
                                Flavour flavour) {
  const bool named = !config.upstream_model.empty();
  if (const auto* model = find_named(models, "/id", named ? config.upstream_model : config.model)) {
    return model;
  }
  if (models.size() == 1 && (!named || flavour == Flavour::llama_cpp)) {
    return models.data();
  }
  if (named && flavour == Flavour::other) {
    return nullptr;
  }
  std::string names;
  for (const json::value& model : models.first(std::min(models.size(), most_names_shown))) {
    names.append(names.empty() ? "" : ", ").append(text_at(model, "/id"));
  }
  throw std::runtime_error(
      models.empty()
          ? "it lists no models; check `url`, which usually ends in /v1, and `upstream_model`"
          : fmt::format("set `upstream_model` to one of the models that it lists: {}", names));
}

void read_model(const json::value& model, Survey& found) {
  found.upstream.model = text_at(model, "/id");
  if (found.upstream.flavour == Flavour::llama_cpp) {  // it lists the context of training
    return;
  }
  for (const char* name : {"/max_model_len", "/context_length", "/context_window"}) {
    if (const std::int32_t context = count_at(model, name); context > 0) {
      found.hello.context = context;
      break;
    }
  }
  found.hello.accepts_images |= has_item(model, "/architecture/input_modalities", "image");
}

// Ollama forwards every call about such a name to its own cloud, /api/show included.
bool has_cloud_tag(std::string_view model) {
  const std::string_view end = model.substr(model.find_last_of(":-") + 1);
  return http::equal_ignoring_case(end, "cloud");
}

Task<http::Response> fetch_with_key(const http::Client& client, const std::string& key,
                                    std::string path, std::string body = {}) {
  http::RequestHead head{body.empty() ? "GET" : "POST", std::move(path)};
  if (!key.empty()) {
    head.headers.push_back({"Authorization", "Bearer " + key});
  }
  return fetch(client, std::move(head), std::move(body));
}

// llama.cpp's router mode needs the model's name, and loads that model unless it is told not to.
std::string llama_query(const std::string& model, bool may_load) {
  return "?model=" + net::percent_encoded(model) + (may_load ? "" : "&autoload=false");
}

std::string naming(const std::string& model) {
  return json::serialize(json::object{{"model", model}});
}

void note(ServerFacts& facts, Lack lack, bool seen) {
  if (seen) {
    facts.lacks.insert(lack);
  }
}

std::string_view root_of(std::string_view base_path) {
  constexpr std::string_view version = "/v1";
  return base_path.substr(0,
                          base_path.size() - (base_path.ends_with(version) ? version.size() : 0));
}

}  // namespace

Task<http::Response> fetch(const http::Client& client, http::RequestHead head, std::string body) {
  http::Call call = co_await client.connect();
  http::Response response;
  response.head = co_await call.send(head, body);
  response.body = co_await call.read_all(max_reply_bytes);
  co_return response;
}

Surveyor::Surveyor(const config::Engine& config, const Destination& destination,
                   http::Timeouts timeouts)
    : config_(config),
      destination_(destination),
      root_(destination.client.under(root_of(destination.client.base_path()), timeouts)) {
  api_path_ = destination.client.base_path().substr(root_.base_path().size());
}

Task<Survey> Surveyor::survey(std::optional<Survey> known) const {
  Survey found = co_await discover(std::move(known), true);
  protocol::Hello& hello = found.hello;
  hello.context = config_.settings.context.value_or(hello.context);
  hello.max_concurrency = config_.settings.max_concurrency.value_or(hello.max_concurrency);
  hello.accepts_images = config_.images.value_or(hello.accepts_images);
  co_return found;
}

Task<ServerFacts> Surveyor::inspect() const {
  const Survey found = co_await discover(std::nullopt, false);
  const Flavour flavour = found.upstream.flavour;
  ServerFacts facts{flavour, found.hello.device, found.upstream.model, found.hello.context};
  note(facts, Lack::load_report, !found.load && !kind_of(flavour).running.empty());
  if (flavour == Flavour::llama_cpp) {
    co_await inspect_llama_cpp(facts);
  } else if (flavour == Flavour::sglang) {
    co_await inspect_sglang(facts);
  } else if (flavour == Flavour::ollama) {
    const json::value details = co_await show_ollama_model(facts.model);
    note(facts, Lack::tool_template, !has_item(details, "/capabilities", "tools"));
  } else if (flavour == Flavour::vllm) {
    const std::optional<std::string> page = co_await try_get("/metrics");
    note(facts, Lack::prefix_cache,
         page && page->find(R"(enable_prefix_caching="False")") != std::string::npos);
  }
  co_return facts;
}

Task<Survey> Surveyor::discover(std::optional<Survey> known, bool may_load) const {
  const json::value list = co_await list_models();
  const std::span<const json::value> models = items_at(list, "/data");
  const std::string_view owner = text_at(list, "/data/0/owned_by");
  const auto* owned = std::ranges::find(kinds, owner, &ServerKind::owner);
  Flavour flavour = owned != std::end(kinds) ? owned->flavour : Flavour::other;
  if (flavour == Flavour::other && known) {
    flavour = known->upstream.flavour;
  } else if (flavour == Flavour::other) {
    // To take Ollama for another server would be unsafe, so no answer fails the survey.
    const http::Response root = co_await fetch_with_key(root_, destination_.key, "/");
    flavour = root.body == "Ollama is running" ? Flavour::ollama : flavour;
  }
  const bool first = !known || known->upstream.flavour != flavour;
  Survey found = first ? Survey{{flavour, config_.upstream_model}} : std::move(*known);
  found.load.reset();
  found.hello.device = kind_of(flavour).name;
  if (const json::value* model = choose_model(models, config_, flavour)) {
    read_model(*model, found);
  }

  if (flavour == Flavour::llama_cpp) {
    co_await ask_llama_cpp(found, first && may_load);
  } else if (flavour == Flavour::sglang) {
    co_await ask_sglang(found, first);
  } else if (flavour == Flavour::ollama) {
    co_await check_ollama_runs_it(found.upstream.model);
    if (first) {
      co_await ask_ollama(found, may_load);
    }
  } else if (flavour == Flavour::vllm || flavour == Flavour::ninfer) {
    co_await read_gauges(found, "/metrics");
  }
  co_return found;
}

Task<std::optional<std::string>> Surveyor::try_get(std::string path) const {
  try {
    http::Response response = co_await fetch_with_key(root_, destination_.key, std::move(path));
    if (response.head.status == 200) {
      co_return std::move(response.body);
    }
  } catch (const http::ClientError&) {
    co_return std::nullopt;  // the next list of models decides its health
  }
  co_return std::nullopt;
}

Task<json::value> Surveyor::list_models() const {
  http::Response response = co_await fetch_with_key(root_, destination_.key, api_path_ + "/models");
  const int status = response.head.status;
  if (status == 503) {
    throw StillLoading();
  }
  if (status == 401 || status == 403) {
    throw std::runtime_error(fmt::format("it answered with status {}; check `key_env`", status));
  }
  if (status != 200 && status != 404 && status != 405) {
    throw std::runtime_error(fmt::format("it answered with status {}", status));
  }
  co_return parse(std::move(response.body));
}

Task<> Surveyor::ask_llama_cpp(Survey& found, bool may_load) const {
  const std::string query = llama_query(found.upstream.model, may_load);
  std::optional<std::string> body = co_await try_get("/props" + query);
  const json::value props = parse(std::move(body));
  if (!props.is_object()) {
    co_return;
  }
  found.hello.context = count_at(props, "/default_generation_settings/n_ctx");
  found.hello.max_concurrency = count_at(props, "/total_slots");
  found.hello.accepts_images = at(props, "/modalities/vision") == true;
  if (at(props, "/is_sleeping") == true) {
    found.load.emplace();
  } else if (at(props, "/endpoint_metrics") == true) {
    co_await read_gauges(found, "/metrics" + query);
  } else if (at(props, "/endpoint_slots") == true) {
    body = co_await try_get("/slots" + query);
    if (const json::value slots = parse(std::move(body)); slots.is_array()) {
      const auto busy = [](const json::value& slot) { return at(slot, "/is_processing") == true; };
      found.load.emplace().running = std::ranges::count_if(slots.get_array(), busy);
    }
  }
}

Task<> Surveyor::ask_sglang(Survey& found, bool first) const {
  std::optional<std::string> body;
  if (first) {
    body = co_await try_get("/model_info");
    found.hello.accepts_images = at(parse(std::move(body)), "/has_image_understanding") == true;
  }
  body = co_await try_get(api_path_ + "/loads?include=core");
  const json::value report = parse(std::move(body));
  if (items_at(report, "/loads").empty()) {
    co_await read_gauges(found, "/metrics");
    co_return;
  }
  const auto total = [&report](std::string_view pointer) {  // of its data-parallel ranks
    double sum = 0;
    for (const json::value& rank : items_at(report, "/loads")) {
      sum += count_at(rank, pointer);
    }
    return to_count(sum);
  };
  found.load = {total("/num_running_reqs"), total("/num_waiting_reqs"),
                total("/num_waiting_uncached_tokens")};
  found.hello.max_concurrency = total("/max_running_requests");
  found.hello.cache_tokens = total("/max_total_num_tokens");
}

// Throws unless the answer is a 200.
Task<json::value> Surveyor::demand(std::string path, std::string body) const {
  http::Response response = co_await fetch_with_key(root_, destination_.key, path, std::move(body));
  if (response.head.status != 200) {
    throw std::runtime_error(
        fmt::format("it answered {} with status {}", path, response.head.status));
  }
  co_return parse(std::move(response.body));
}

// At every survey, since a name can come to mean another model while the server is up.
Task<> Surveyor::check_ollama_runs_it(std::string model) const {
  const json::value tags = co_await demand("/api/tags", "");
  const json::value* entry = find_named(items_at(tags, "/models"), "/name", model);
  if (entry == nullptr) {
    throw std::runtime_error("/api/tags does not say where Ollama runs this model");
  }
  if (has_cloud_tag(model) || !text_at(*entry, "/remote_host").empty()) {
    throw std::runtime_error("Ollama runs this model on another host; list that under `cloud`");
  }
}

Task<json::value> Surveyor::show_ollama_model(const std::string& model) const {
  return demand("/api/show", naming(model));
}

Task<> Surveyor::ask_ollama(Survey& found, bool may_load) const {
  const json::value details = co_await show_ollama_model(found.upstream.model);
  found.hello.accepts_images = has_item(details, "/capabilities", "vision");
  found.hello.max_concurrency = 1;  // its default; it does not tell
  if (may_load && config_.settings.context) {
    co_return;
  }
  // It chooses a model's context as it loads it, which a request without a prompt makes it do.
  if (may_load) {
    const http::Client patient = root_.under(root_.base_path(), {});
    const http::Response loaded = co_await fetch_with_key(
        patient, destination_.key, "/api/generate", naming(found.upstream.model));
    if (loaded.head.status != 200) {
      throw std::runtime_error(
          fmt::format("it cannot load the model: {}", text_at(parse(loaded.body), "/error")));
    }
  }
  std::optional<std::string> body = co_await try_get("/api/ps");
  const json::value running = parse(std::move(body));
  const json::value* entry =
      find_named(items_at(running, "/models"), "/model", found.upstream.model);
  found.hello.context = entry != nullptr ? count_at(*entry, "/context_length") : 0;
  if (may_load && found.hello.context == 0) {
    throw std::runtime_error("this Ollama does not tell its context; set `context`");
  }
}

Task<> Surveyor::read_gauges(Survey& found, std::string path) const {
  const std::optional<std::string> page = co_await try_get(std::move(path));
  if (!page) {
    co_return;
  }
  const ServerKind& kind = kind_of(found.upstream.flavour);
  if (const auto running = gauge(*page, kind.running)) {
    found.load = {*running, gauge(*page, kind.waiting).value_or(0)};
  }
  found.hello.max_concurrency =
      gauge(*page, kind.concurrency).value_or(found.hello.max_concurrency);
}

Task<> Surveyor::inspect_llama_cpp(ServerFacts& facts) const {
  const std::string query = llama_query(facts.model, false);
  std::optional<std::string> body = co_await try_get("/props" + query);
  const json::value props = parse(std::move(body));
  if (!props.is_object()) {  // a router has not loaded the model
    facts.lacks.clear();
    co_return;
  }
  note(facts, Lack::queue_report,
       at(props, "/endpoint_metrics") == false && !facts.lacks.contains(Lack::load_report));
  if (at(props, "/is_sleeping") != true) {
    // This renders a template and runs no model. Without --jinja, it refuses any `tool_choice`.
    const std::string trial = with_members(
        naming(facts.model), R"("messages":[{"role":"user","content":"?"}],"tool_choice":"none")");
    const http::Response answer =
        co_await fetch_with_key(root_, destination_.key, "/apply-template" + query, trial);
    note(facts, Lack::tool_parser,
         answer.head.status != 200 && answer.body.find("--jinja") != std::string::npos);
  }
  note(facts, Lack::tool_template, at(props, "/chat_template_caps/supports_tool_calls") == false);
}

Task<> Surveyor::inspect_sglang(ServerFacts& facts) const {
  std::optional<std::string> body = co_await try_get("/server_info");
  const json::value flags = parse(std::move(body));
  const auto is_unset = [&flags](std::string_view name) {
    return flags.is_object() && flags.get_object().contains(name) && flags.at(name).is_null();
  };
  note(facts, Lack::prefix_cache, at(flags, "/disable_radix_cache") == true);
  note(facts, Lack::cache_report, at(flags, "/enable_cache_report") == false);
  note(facts, Lack::length_check, at(flags, "/allow_auto_truncate") == true);
  note(facts, Lack::tool_parser, is_unset("tool_call_parser"));
  note(facts, Lack::reasoning_parser, is_unset("reasoning_parser"));
}

}  // namespace headgate::backends
