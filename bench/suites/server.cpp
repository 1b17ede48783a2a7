#include "bench/suites/server.h"

#include <boost/algorithm/string/replace.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include "gateway/backends/survey.h"
#include "gateway/http/sse.h"
#include "gateway/text/printable.h"
#include "net/url.h"

namespace headgate::bench {
namespace {

namespace json = boost::json;

constexpr std::size_t max_reply_bytes = 16 << 20;

struct Failure : std::runtime_error {
  explicit Failure(const std::string& cause, std::string_view words = "")
      : runtime_error(cause), complaint(words) {}

  // For a terminal. A server may quote the key.
  std::string shown(const std::string& key) const {
    return text::printable(boost::replace_all_copy(complaint, key, "***").substr(0, 300));
  }

  std::string complaint;
};

const json::value* find(const json::value& value, std::string_view pointer) {
  json::error_code error;
  const json::value* found = value.find_pointer(pointer, error);
  return found != nullptr && !found->is_null() ? found : nullptr;
}

std::string_view text_at(const json::value& value, std::string_view pointer) {
  const json::value* found = find(value, pointer);
  return found != nullptr && found->is_string() ? found->get_string() : std::string_view();
}

std::optional<std::int64_t> count_at(const json::value& value, std::string_view pointer) {
  const json::value* found = find(value, pointer);
  if (found == nullptr || !found->is_int64() || found->get_int64() < 0 ||
      found->get_int64() > std::numeric_limits<int>::max()) {
    return std::nullopt;
  }
  return found->get_int64();
}

json::value parse(std::string_view text) {
  json::error_code error;
  json::value value = json::parse(text, error);
  if (error) {
    throw Failure("an answer that is not JSON", text);
  }
  return value;
}

void record(std::string_view data, Time now, Sample& sample) {
  if (data == "[DONE]") {
    return;
  }
  const json::value chunk = parse(data);
  if (find(chunk, "/error") != nullptr) {
    throw Failure("an error in the stream", data);
  }
  std::string_view reasoning = text_at(chunk, "/choices/0/delta/reasoning_content");
  reasoning = reasoning.empty() ? text_at(chunk, "/choices/0/delta/reasoning") : reasoning;
  std::string_view answer = text_at(chunk, "/choices/0/delta/content");
  answer = answer.empty() ? text_at(chunk, "/choices/0/text") : answer;
  if (!reasoning.empty() || !answer.empty()) {
    sample.reasoning += reasoning;
    sample.answer += answer;
    if (sample.chunks.empty()) {
      sample.first_text = sample.reasoning + sample.answer;
    }
    sample.chunks.push_back(now);
  }
  if (const auto reason = text_at(chunk, "/choices/0/finish_reason");
      reason == "abort" || reason == "error") {
    throw Failure("the server gave up on the answer", data);
  } else if (!reason.empty() && sample.finished == Time()) {
    sample.finished = now;
  }
  if (const json::value* usage = find(chunk, "/usage")) {
    sample.prompt_tokens = count_at(*usage, "/prompt_tokens").value_or(0);
    sample.cached_tokens = count_at(*usage, "/prompt_tokens_details/cached_tokens");
    sample.output_tokens = count_at(*usage, "/completion_tokens").value_or(0);
    sample.reasoning_tokens =
        count_at(*usage, "/completion_tokens_details/reasoning_tokens").value_or(0);
  }
}

Task<> read_stream(http::Call& call, Sample& sample) {
  http::SseParser parser;
  for (auto piece = co_await call.read(); !piece.empty(); piece = co_await call.read()) {
    const Time now = Clock::now();
    for (const http::SseEvent& event : parser.feed(piece)) {
      record(event.data, now, sample);
    }
  }
  if (sample.finished == Time()) {
    throw Failure("a stream without a finish reason");
  }
  if (sample.prompt_tokens == 0 || (sample.output_tokens == 0 && !sample.chunks.empty())) {
    throw Failure("a stream without usage, whose tokens cannot be counted");
  }
}

Failure current_failure() {
  using Kind = http::ClientError::Kind;
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const http::ClientError& error) {
    const char* cause = error.kind() == Kind::unreached ? "no connection"
                        : error.kind() == Kind::silent  ? "silence past the timeout"
                                                        : "a broken connection";
    return Failure(cause, error.what());
  } catch (const std::length_error& error) {
    return Failure("an event too long to read", error.what());
  }
}

// A connection for each request, so that none waits for another or outlives its event loop.
std::unique_ptr<backends::Destination> make_destination(const Target& target) {
  auto destination = std::make_unique<backends::Destination>(
      "", config::Endpoint{target.url, target.key}, std::chrono::seconds(0));
  http::Client& client = destination->client;
  const std::string path = client.base_path().empty() ? "/v1" : client.base_path();
  client = client.under(path, {.silence = target.patience});
  return destination;
}

}  // namespace

Server::Server(Target target)
    : target_(std::move(target)), destination_(make_destination(target_)) {
  identity_.address = net::parse_url(target_.url).authority;  // the rest may hold a secret
  identity_.engine = target_.engine;
  identity_.model = target_.model;
  boost::asio::io_context context(1);
  try {
    spawn(context.get_executor(), choose_model());
    context.run();
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    if (target_.model.empty()) {
      throw std::runtime_error(fmt::format("{}: cannot list its models: {}: {}", identity_.address,
                                           failure.what(), failure.shown(target_.key)));
    }
  }
  context.restart();
  spawn(context.get_executor(), survey());
  context.run();
  const std::string& usual = target_.engine.empty() ? identity_.address : target_.engine;
  identity_.name = target_.name.empty() ? usual : target_.name;
}

Server::~Server() = default;

Task<http::Call> Server::send(std::string path, std::string_view body) const {
  http::RequestHead head{body.empty() ? "GET" : "POST", std::move(path)};
  head.headers.push_back({"Content-Type", "application/json"});
  head.headers.push_back({"x-headgate-cloud", "never"});
  if (!target_.key.empty()) {
    head.headers.push_back({"Authorization", "Bearer " + target_.key});
  }
  if (!target_.engine.empty()) {
    head.headers.push_back({"x-headgate-engine", target_.engine});
  }
  http::Call call = co_await destination_->client.connect();
  const http::ResponseHead response = co_await call.send(head, body);
  if (response.status != 200) {
    const std::string reply = co_await call.read_all(max_reply_bytes);
    const bool locked = response.status == 401 && target_.key.empty();
    throw Failure(fmt::format("status {}{}", response.status, locked ? " (see --key-env)" : ""),
                  reply);
  }
  co_return call;
}

Task<> Server::choose_model() {
  http::Call call = co_await send("/models", "");
  const std::string reply = co_await call.read_all(max_reply_bytes);
  const json::value list = parse(reply);
  if (text_at(list, "/data/0/owned_by") == "headgate") {
    identity_.program = "Headgate";
  }
  if (identity_.model.empty()) {
    identity_.model = text_at(list, "/data/0/id");
  }
  if (identity_.model.empty()) {
    throw Failure("there is none", "name one with --model");
  }
}

// Each program tells its context in its own way, and the gateway knows them all.
Task<> Server::survey() {
  config::Engine engine;
  engine.upstream_model = identity_.model;
  const backends::Surveyor surveyor(engine, *destination_, {.silence = target_.patience});
  try {
    const backends::Survey found = co_await surveyor.survey(std::nullopt);
    identity_.context = found.hello.context;
    identity_.program = identity_.program.empty() ? found.hello.device : identity_.program;
  } catch (const std::runtime_error&) {
    identity_.context = 0;  // what keeps it from serving, the first request shows
  }
}

std::string Server::body(const json::array& messages, const Expected& expected) const {
  json::object body{{"model", identity_.model},
                    {"max_tokens", expected.output_tokens},
                    {"temperature", 0},
                    {"stream", true},
                    {"stream_options", json::object{{"include_usage", true}}}};
  if (expected.exact) {
    body["ignore_eos"] = true;
  }
  if (target_.raw) {
    json::string& prompt = body["prompt"].emplace_string();
    for (const json::value& message : messages) {
      prompt.append(text_at(message, "/content")).append("\n\n");
    }
    prompt.append("The");  // no text ends on this word, so the answer starts with visible tokens
  } else {
    body["messages"] = messages;
  }
  return json::serialize(body);
}

Task<> Server::stream(const std::string& body, Sample& sample) const {
  const char* path = target_.raw ? "/completions" : "/chat/completions";
  try {
    http::Call call = co_await send(path, body);
    co_await read_stream(call, sample);
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    sample.finished = Clock::now();
    sample.failure = failure.what();
    sample.complaint = failure.shown(target_.key);
  }
}

}  // namespace headgate::bench
