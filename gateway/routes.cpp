#include "gateway/routes.h"

#include <fmt/format.h>

#include <algorithm>

#include "gateway/api/anthropic.h"
#include "gateway/api/json.h"
#include "gateway/api/responses.h"
#include "gateway/request_path.h"
#include "gateway/scrape.h"
#include "gateway/status.h"
#include "gateway/web/files.h"

namespace headgate::gateway {
namespace {

Task<> chat_completions(Visit& visit) {
  return answer(visit, api::openai::chat);
}

Task<> completions(Visit& visit) {
  return answer(visit, api::openai::completions);
}

Task<> responses(Visit& visit) {
  return answer(visit, api::openai::responses);
}

Task<> messages(Visit& visit) {
  return answer(visit, api::anthropic::messages);
}

Task<> message_tokens(Visit& visit) {
  const std::int32_t tokens = co_await count_tokens(visit, api::anthropic::messages);
  co_await visit.responder.reply(json_response(200, api::anthropic::token_count_body(tokens)));
}

Task<> models(Visit& visit) {
  const Fleet& fleet = visit.services.fleet;
  std::vector<api::openai::Model> list;
  for (const Model* model : fleet.models()) {
    list.push_back({model->name, fleet.context(*model)});
  }
  for (const auto& cloud : visit.caller.cloud ? fleet.clouds() : Clouds()) {
    list.push_back({cloud->config.name});
  }
  std::erase_if(list,
                [&](const auto& model) { return !policy::may_ask_for(visit.caller, model.name); });
  const http::Response response =
      json_response(200, api::openai::model_list(list, visit.services.started));
  co_await visit.exchange.respond(response);
}

// Anyone may ask, so it tells nothing more.
Task<> health(Visit& visit) {
  const http::Response response = visit.services.fleet.healthy()
                                      ? json_response(200, R"({"status":"ok"})")
                                      : json_response(503, R"({"status":"unavailable"})");
  co_await visit.exchange.respond(response);
}

// Of the engine that the body names, or of all that the caller sees.
template <bool Paused>
Task<> set_paused(Visit& visit) {
  const std::string body = co_await visit.exchange.read_body();
  const api::Document document(body.empty() ? "{}" : body);
  Fleet& fleet = visit.services.fleet;
  std::vector<router::EngineId> seen = fleet.engines();
  std::erase_if(seen, [&](router::EngineId id) {
    return !policy::may_ask_for(visit.caller, fleet.config(id).model);
  });
  std::vector<router::EngineId> chosen = seen;
  for (const api::Field member : api::Field(document).object().members()) {
    if (member.key() != "engine") {  // a misspelling must not reach every engine
      member.refuse("is unknown; the only field is 'engine'");
    }
    chosen = {fleet.find_engine(seen, member.text())};
  }
  fleet.set_paused(chosen, Paused);
  std::vector<std::string> names;
  names.reserve(chosen.size());
  for (const router::EngineId id : chosen) {
    names.push_back('"' + fleet.engine(id).name() + '"');
  }
  const std::string listed = fmt::format(R"({{"engines":[{}]}})", fmt::join(names, ","));
  co_await visit.responder.reply(json_response(200, listed));
}

Task<> dashboard_file(Visit& visit) {
  const http::Response response = web::response_of(*web::find_file(visit.exchange.head().path));
  co_await visit.exchange.respond(response);
}

// Who may call an endpoint.
enum class Door : std::uint8_t {
  metered,  // a key that is within its quota; the default
  keyed,
  admin,
  page,  // also a browser that has yet to be given its key
  open,
};

struct Endpoint {
  std::string_view method;
  std::string_view path;
  Task<> (*serve)(Visit&);
  Door door = Door::metered;
};

constexpr Endpoint endpoints[] = {
    {"POST", "/v1/chat/completions", chat_completions},
    {"POST", "/v1/completions", completions},
    {"POST", "/v1/responses", responses},
    {"POST", "/v1/messages", messages},
    {"POST", "/v1/messages/count_tokens", message_tokens},
    {"GET", "/v1/models", models, Door::keyed},
    {"GET", "/metrics", scrape, Door::keyed},
    {"GET", "/status", status, Door::keyed},
    {"POST", "/admin/pause", set_paused<true>, Door::admin},
    {"POST", "/admin/resume", set_paused<false>, Door::admin},
    {"GET", "/health", health, Door::open},
};

constexpr Endpoint dashboard{"GET", "/", dashboard_file, Door::page};

const Endpoint* endpoint_at(std::string_view path) {
  const Endpoint* endpoint = std::ranges::find(endpoints, path, &Endpoint::path);
  if (endpoint != std::end(endpoints)) {
    return endpoint;
  }
  return web::find_file(path) != nullptr ? &dashboard : nullptr;
}

void admit(Visit& visit, Door door) {
  const auto verdict = visit.services.access.admit({.authorization = visit.header("authorization"),
                                                    .x_api_key = visit.header("x-api-key"),
                                                    .origin = visit.header("origin"),
                                                    .host = visit.header("host")});
  if (const auto* denial = std::get_if<policy::Denial>(&verdict)) {
    if (door == Door::page && denial->status == 401) {
      return;
    }
    throw api::Error(denial->status, std::string(denial->code), std::string(denial->message));
  }
  visit.caller = std::get<policy::Caller>(verdict);
  visit.record.caller = visit.caller.name;
}

void meter(Visit& visit) {
  const policy::Caller& caller = visit.caller;
  auto verdict = visit.services.quotas.admit(caller, visit.record.arrived);
  if (const auto* excess = std::get_if<policy::Quotas::Excess>(&verdict)) {
    api::Error error(
        429, excess->of_rate ? "rate_limit_exceeded" : "too_many_requests",
        fmt::format("the key {} may make {} requests {}", caller.name,
                    *(excess->of_rate ? caller.requests_per_minute : caller.max_concurrency),
                    excess->of_rate ? "a minute" : "at a time"));
    error.retry_after = excess->retry_after;
    throw api::Error(error);
  }
  visit.pass = std::get<policy::Quotas::Pass>(std::move(verdict));
}

const Endpoint& find_endpoint(Visit& visit) {
  const http::RequestHead& head = visit.exchange.head();
  const Endpoint* endpoint = endpoint_at(head.path);
  if (endpoint == nullptr) {
    admit(visit, Door::keyed);
    std::string paths;
    for (const Endpoint& other : endpoints) {
      paths += fmt::format("{}{} {}", paths.empty() ? "" : ", ", other.method, other.path);
    }
    throw api::Error(404, "unknown_url",
                     "there is no such endpoint; there are " + paths + ", and the dashboard at /");
  }
  visit.record.endpoint = endpoint->path;
  if (endpoint->door != Door::open) {
    admit(visit, endpoint->door);
  }
  if (head.method != endpoint->method && (head.method != "HEAD" || endpoint->method != "GET")) {
    throw api::Error(405, "method_not_allowed",
                     fmt::format("{} takes {}", endpoint->path, endpoint->method));
  }
  if (endpoint->door == Door::admin && !visit.caller.admin) {
    throw api::Error(403, "admin_required", "this needs a key with `admin: true`");
  }
  if (endpoint->door == Door::metered) {
    meter(visit);
  }
  visit.record.routine = endpoint->method == "GET";
  return *endpoint;
}

// Whose shape an error takes, even for a request that reaches no endpoint.
const api::Dialect& dialect_of(std::string_view path) {
  return path.starts_with("/v1/messages") ? api::anthropic::messages : api::openai::chat;
}

api::Error to_error(const http::BadRequest& fault) {
  const bool too_large = fault.status() == 413 || fault.status() == 431;
  const char* other = fault.status() == 503 ? "overloaded" : "invalid_http";
  return {fault.status(), too_large ? "request_too_large" : other, fault.what()};
}

Task<> handle(Services& services, http::Exchange& exchange) {
  Visit visit(services, exchange);
  std::optional<api::Error> failure;
  try {
    co_await find_endpoint(visit).serve(visit);
    co_return;
  } catch (const api::Error& error) {
    failure = error;
  } catch (const http::BadRequest& fault) {
    failure = to_error(fault);
  } catch (const boost::system::system_error&) {
    throw;  // the client is gone
  } catch (const std::exception& error) {
    failure.emplace(500, "internal_error", error.what());
  }
  const bool anthropic = !visit.header("anthropic-version").empty();
  co_await visit.responder.fail(
      *failure, anthropic ? api::anthropic::messages : dialect_of(exchange.head().path));
}

}  // namespace

http::Service routes(Services& services) {
  return {.handle = [&services](http::Exchange& exchange) { return handle(services, exchange); },
          .refuse =
              [&services](const http::BadRequest& fault) {
                const api::Error error = to_error(fault);
                Record record(services.journal);
                record.fail(error);
                http::Response response = error_response(error, dialect_of(fault.path));
                response.head.headers.push_back({"x-request-id", record.id});
                return response;
              }};
}

}  // namespace headgate::gateway
