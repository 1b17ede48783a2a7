#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "gateway/api/fields.h"
#include "gateway/api/surcharges.h"
#include "gateway/api/upstream_parts.h"
#include "net/url.h"

namespace headgate::api {
namespace {

constexpr std::string_view default_anthropic_version = "2023-06-01";

// With these a client could choose the model or the length of the output on some server.
const Keys overriding{"max_tokens",
                      "max_completion_tokens",
                      "max_output_tokens",
                      "max_new_tokens",
                      "max_tokens_to_sample",
                      "n",
                      "n_predict",
                      "n_cmpl",
                      "best_of",
                      "model",
                      "models",
                      "fallbacks",
                      "route",
                      "preset",
                      "lora_path"};

// A client that asked for a local model has not asked a provider to know who it is, or to keep
// what it said.
const Keys personal{"user",     "user_id", "safety_identifier", "user_security_context",
                    "metadata", "store"};

// The first member of an UpstreamRequest's content, there to be screened with the rest.
void show_headers(JsonWriter& json, const http::Headers& headers) {
  json.object("headers");
  for (const http::Header& header : headers) {
    json.set(header.name, header.value);
  }
  json.end();
}

std::optional<Error> obstacle_given(const Request& request, const Upstream& upstream,
                                    const Surcharges& surcharges) {
  const Lack lack = upstream.flavour == Flavour::anthropic ? anthropic::lack(request, upstream)
                                                           : openai::lack(request, upstream);
  if (!lack && !surcharges.lack) {
    return std::nullopt;
  }
  return Error(
      400, "unsupported_parameter",
      fmt::format("the server of this model cannot be sent {}", lack ? *lack : *surcharges.lack));
}

}  // namespace

Field source_in(const Request& request, Api api) {
  return request.api == api ? body_of(request) : Field();
}

Field forwarded_body(const Request& request, Flavour flavour) {
  return flavour == Flavour::anthropic
             ? source_in(request, Api::messages)
             : source_in(request, Api::chat).otherwise(source_in(request, Api::completions));
}

bool is_withheld(std::string_view key, const Upstream& upstream) {
  // A second `headers` would hide the first from the screen.
  return key == "headers" || may_be_among(key, overriding) ||
         (upstream.paid && (is_surcharged(key) || may_be_among(key, personal)));
}

void forward_member(JsonWriter& json, const Field& member, const Upstream& upstream) {
  const std::string_view key = member.key();
  if (is_withheld(key, upstream)) {
    return;
  }
  if (upstream.paid && member.is_object() && may_be_among(key, {"reasoning"})) {
    copy_members(json.object(key), member, {"mode"});  // OpenRouter's "pro" is a dearer model
    json.end();
  } else {
    json.set(key, Raw{member.raw()});
  }
}

void for_each_allowed_tool(const Conversation& conversation,
                           const std::function<void(const boost::json::value& tool)>& write) {
  const std::vector<std::string>& only = conversation.tool_choice.only;
  const std::unordered_set<std::string_view> allowed(only.begin(), only.end());
  for (const boost::json::value& tool : conversation.tools) {
    if (allowed.empty() || allowed.contains(tool_name(tool))) {
      write(tool);
    }
  }
}

Flavour cloud_flavour(std::string_view url) {
  const std::string host = net::parse_url(url).host;
  if (host == "api.openai.com" || host.ends_with(".api.openai.com") ||
      host.ends_with(".openai.azure.com")) {
    return Flavour::openai;
  }
  return host == "api.deepseek.com" ? Flavour::deepseek : Flavour::other;
}

std::optional<Error> obstacle(const Request& request, const Upstream& upstream) {
  return obstacle_given(request, upstream, find_surcharges(request, upstream));
}

UpstreamRequest::UpstreamRequest(const Request& request, const Upstream& upstream)
    : flavour_(upstream.flavour), limit_name_("max_tokens") {
  const Surcharges surcharges = find_surcharges(request, upstream);
  if (std::optional<Error> error = obstacle_given(request, upstream, surcharges)) {
    throw Error(std::move(*error));
  }
  asks_for_cache_ = surcharges.asks_for_cache;
  const std::size_t source_bytes = request.source ? Field(*request.source).raw().size() : 0;
  content_.reserve(source_bytes + source_bytes / 8 + 256);
  JsonWriter json(content_);
  json.object();
  if (flavour_ == Flavour::anthropic) {
    path_ = "/messages";
    const std::string& version = request.anthropic_version;
    headers_.push_back(
        {"anthropic-version", version.empty() ? std::string(default_anthropic_version) : version});
    if (std::string betas = anthropic::allowed_betas(request.anthropic_beta, upstream.paid);
        !betas.empty()) {
      headers_.push_back({"anthropic-beta", std::move(betas)});
    }
    show_headers(json, headers_);
    anthropic::write_request(json, request, upstream);
    thinking_begin_ = content_.size();
    thinking_budget_ = anthropic::write_budgeted_thinking(json, request, upstream);
  } else {
    const bool chat = request.conversation() != nullptr;
    path_ = chat ? "/chat/completions" : "/completions";
    // OpenAI's reasoning models refuse max_tokens, and many other servers know no other name.
    limit_name_ = chat && flavour_ == Flavour::openai ? "max_completion_tokens" : "max_tokens";
    openai::write_request(json, request, upstream);
  }
  json.end();
}

http::Headers UpstreamRequest::headers(std::string_view key) const {
  http::Headers headers;
  headers.reserve(headers_.size() + 3);
  headers.push_back({"Content-Type", "application/json"});
  headers.push_back({"Accept", "text/event-stream"});
  headers.insert(headers.end(), headers_.begin(), headers_.end());
  if (!key.empty() && flavour_ == Flavour::anthropic) {
    headers.push_back({"x-api-key", std::string(key)});
  } else if (!key.empty()) {
    headers.push_back({"Authorization", "Bearer " + std::string(key)});
  }
  return headers;
}

std::string UpstreamRequest::body(std::optional<std::int32_t> max_tokens) && {
  if (!max_tokens && flavour_ == Flavour::anthropic) {
    throw std::logic_error("a request for Anthropic's API needs an output limit");
  }
  std::string body = std::move(content_);
  body.pop_back();
  if (thinking_budget_ && *max_tokens <= anthropic::least_thinking_budget) {
    body.resize(thinking_begin_);
  } else if (thinking_budget_) {
    // A budget that the limit has overtaken leaves a quarter of it for the answer.
    const std::int32_t budget =
        *thinking_budget_ < *max_tokens ? *thinking_budget_ : *max_tokens - *max_tokens / 4;
    body.pop_back();
    JsonWriter::resume(body)
        .set("budget_tokens", std::max(budget, anthropic::least_thinking_budget))
        .end();
  }
  JsonWriter::resume(body).set(limit_name_, max_tokens).end();
  if (flavour_ == Flavour::anthropic) {
    std::string shown;
    JsonWriter json(shown);
    show_headers(json, headers_);
    body.erase(1, shown.size() + 1);  // with its comma
  }
  return body;
}

}  // namespace headgate::api
