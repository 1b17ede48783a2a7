#include "gateway/status.h"

#include <cmath>

#include "gateway/api/json_writer.h"
#include "gateway/scrape.h"

namespace headgate::gateway {
namespace {

using metrics::Present;
using metrics::Seconds;

constexpr std::size_t listed_requests = 50;

// Every member is always there, and what is not known is null.
class Document {
 public:
  Document(const Services& services, const policy::Caller& caller, std::string& out)
      : services_(services), fleet_(services.fleet), caller_(caller), json_(out) {}

  void write(std::span<const Present::Spend> spend) {
    json_.object().set("version", HEADGATE_VERSION);
    number("time", unix_now_);
    json_.set("uptime_seconds", static_cast<std::int64_t>(unix_now_) - services_.started);
    json_.object("caller").set_or_null("name", caller_.name).set("admin", caller_.admin);
    json_.set("all_models", caller_.models.empty()).end();
    models();
    json_.array("engines");
    for (const router::EngineId id : fleet_.engines()) {
      if (policy::may_ask_for(caller_, fleet_.config(id).model)) {
        engine(id);
      }
    }
    json_.end();
    clouds();
    json_.object("queue").set("waiting", services_.queue.waiting()).end();
    money(spend);
    history();
    json_.array("requests");
    const auto may_see = [&](const Facts& one) {
      return caller_.admin || one.caller == caller_.name;
    };
    for (const Facts* facts : services_.journal.latest(listed_requests, may_see)) {
      request(*facts);
    }
    json_.end().end();
  }

 private:
  void number(std::optional<double> value) {
    constexpr double parts = 1e4;
    const double rounded = std::round(value.value_or(NAN) * parts) / parts;
    std::isfinite(rounded) ? json_.add(rounded) : json_.add(nullptr);
  }

  void number(std::optional<Seconds> time) {
    number(time ? std::optional(time->count()) : std::nullopt);
  }

  void number(const char* name, const auto& value) {
    json_.key(name);
    number(value);
  }

  void count(std::string_view name, std::optional<std::int64_t> value) {
    value ? json_.set(name, *value) : json_.set(name, nullptr);
  }

  void label(std::string_view name, std::string_view value) {
    json_.set_or_null(name, value != no_route ? value : "");
  }

  double unix_time(Clock::time_point moment) const {
    return unix_now_ + Seconds(moment - now_).count();
  }

  void models() {
    json_.array("models");
    for (const Model* model : fleet_.models()) {
      if (policy::may_ask_for(caller_, model->name)) {
        json_.object().set("name", model->name);
        count("context", fleet_.context(*model));
        json_.end();
      }
    }
    json_.end();
  }

  void engine(router::EngineId id) {
    static const protocol::Hello unknown;
    const auto known = [](auto value) { return value > 0 ? std::optional(value) : std::nullopt; };
    const config::Engine& entry = fleet_.config(id);
    const backends::Engine& engine = fleet_.engine(id);
    const protocol::Hello& hello = engine.hello() != nullptr ? *engine.hello() : unknown;
    json_.object()
        .set("name", entry.name)
        .set("type", to_string(entry.type))
        .set("model", entry.model)
        .set("devices", entry.devices)
        .set("state", to_string(fleet_.condition(id)))
        .set("paused", fleet_.paused(id))
        .set_or_null("failure", fleet_.failure(id))
        .set_or_null("hardware", hello.device)
        .set("running", services_.queue.running(id))
        .set("waiting", engine.load().waiting)
        .set("restarts", services_.metrics.restarts(entry.name));
    count("concurrency", known(hello.max_concurrency));
    count("context", known(hello.context));
    json_.object("rates");
    number("prefill", known(hello.prefill_rate));
    number("decode", known(hello.decode_rate));
    json_.end();
    if (const protocol::Vitals* known_vitals = engine.vitals()) {
      vitals(*known_vitals);
    } else {
      json_.set("cache", nullptr).set("drafts", nullptr).set("memory", nullptr);
      json_.array("cards").end();
    }
    json_.end();
  }

  void vitals(const protocol::Vitals& vitals) {
    json_.object("cache").set("prompt_tokens", vitals.prompt_tokens);
    for (const auto& [name, tier] : {std::pair("device", vitals.device), {"host", vitals.host}}) {
      json_.object(name)
          .set("hit_tokens", tier.hit_tokens)
          .set("tokens", tier.tokens)
          .set("capacity_tokens", tier.capacity_tokens)
          .set("states", tier.states)
          .set("capacity_states", tier.capacity_states)
          .end();
    }
    json_.end()
        .object("drafts")
        .set("drafted_tokens", vitals.drafted_tokens)
        .set("accepted_tokens", vitals.accepted_tokens)
        .end()
        .object("memory")
        .set("weights_bytes", vitals.memory.weights)
        .set("cache_bytes", vitals.memory.cache)
        .set("workspace_bytes", vitals.memory.workspace)
        .set("host_cache_bytes", vitals.memory.host_cache)
        .end()
        .array("cards");
    for (const protocol::CardReading& card : vitals.cards) {
      json_.object().set("device", card.device).set_or_null("name", card.name);
      count("used_bytes", card.used_bytes);
      count("total_bytes", card.total_bytes);
      number("watts", card.watts);
      number("limit_watts", card.limit_watts);
      number("celsius", card.celsius);
      number("utilization", card.utilization);
      json_.end();
    }
    json_.end();
  }

  void clouds() {
    json_.array("clouds");
    for (const auto& cloud : fleet_.clouds()) {
      if (!caller_.cloud || !policy::may_ask_for(caller_, cloud->config.name)) {
        continue;
      }
      json_.object()
          .set("name", cloud->config.name)
          .set_or_null("model", cloud->config.model)
          .set("available", cloud->backend.available(now_))
          .end();
    }
    json_.end();
  }

  void money(std::span<const Present::Spend> spend) {
    if (spend.empty()) {
      json_.set("spend", nullptr);
      return;
    }
    json_.object("spend");
    for (const auto& [period, spent, budget] : spend) {
      json_.object(period).set("spent", spent).key("budget");
      (budget ? json_.add(*budget) : json_.add(nullptr)).end();
    }
    json_.end();
  }

  void history() {
    const Journal& journal = services_.journal;
    const auto& targets = services_.config.policy.targets;
    json_.object("history").set("step_seconds", Timeline::step.count());
    number("end", unix_time(journal.timelines_end()));
    timeline("chat", journal.timelines().chat, targets.chat);
    timeline("agent", journal.timelines().agent, targets.agent);
    json_.end();
  }

  void timeline(std::string_view name, const Timeline& timeline, const config::Target& target) {
    const auto column = [&](std::string_view key, auto member) {
      json_.array(key);
      for (const Timeline::Point& point : timeline.points()) {
        number(point.*member);
      }
      json_.end();
    };
    json_.object(name);
    number("first_token_target_seconds", target.first_token);
    number("stream_rate_target", 1 / target.per_token.count());
    column("first_token_seconds", &Timeline::Point::first_token);
    column("worst_first_token_seconds", &Timeline::Point::worst_first_token);
    column("tokens_per_second", &Timeline::Point::tokens_per_second);
    column("stream_rate", &Timeline::Point::stream_rate);
    json_.end();
  }

  void request(const Facts& facts) {
    json_.object().set("id", facts.id);
    number("time", unix_time(facts.arrived));
    json_.set_or_null("key", facts.caller).set("endpoint", facts.endpoint);
    label("class", facts.route.request_class);
    label("engine", facts.route.engine);
    label("reason", facts.route.reason);
    json_.set_or_null("kept_local", facts.kept_local)
        .set("prompt_tokens", facts.usage.prompt_tokens)
        .set("cached_tokens", facts.usage.cached_tokens)
        .set("output_tokens", facts.usage.output_tokens);
    number("queued_seconds", facts.time_until(facts.routed));
    number("predicted_first_token_seconds", facts.predicted_first_token());
    number("first_token_seconds", facts.time_until(facts.first_token));
    number("total_seconds", facts.time_until(facts.ended.value_or(now_)));
    json_.set("outcome", facts.ended ? to_string(facts.outcome) : "running");
    const bool answered = facts.ended && facts.outcome != metrics::Outcome::cancelled;
    count("status", answered ? std::optional(facts.status) : std::nullopt);
    json_.set_or_null("error", facts.error_code).end();
  }

  const Services& services_;
  const Fleet& fleet_;
  const policy::Caller& caller_;
  api::JsonWriter json_;
  const Clock::time_point now_ = Clock::now();
  const double unix_now_ = Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
};

}  // namespace

Task<> status(Visit& visit) {
  const std::vector<Present::Spend> spend = co_await read_spend(visit);
  std::string body;
  Document(visit.services, visit.caller, body).write(spend);
  http::Response response = json_response(200, std::move(body));
  response.head.headers.push_back({"Cache-Control", "no-store"});
  co_await visit.exchange.respond(response);
}

}  // namespace headgate::gateway
