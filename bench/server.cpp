#include "bench/server.h"

#include <boost/asio/io_context.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>

#include "gateway/http/client.h"
#include "gateway/http/sse.h"

namespace headgate::bench {
namespace {

namespace json = boost::json;

constexpr std::size_t max_reply_bytes = 16 << 20;

const json::value* find(const json::value& value, std::string_view pointer) {
  json::error_code error;
  const json::value* found = value.find_pointer(pointer, error);
  return found != nullptr && !found->is_null() ? found : nullptr;
}

std::string_view text_at(const json::value& value, std::string_view pointer) {
  const json::value* found = find(value, pointer);
  return found != nullptr && found->is_string() ? found->get_string() : std::string_view();
}

std::int64_t count_at(const json::value& value, std::string_view pointer) {
  const json::value* found = find(value, pointer);
  return found != nullptr && found->is_int64() ? found->get_int64() : 0;
}

// A server's words, cut short and made harmless to a terminal.
std::string excerpt(std::string_view text) {
  std::string shown(text.substr(0, 300));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, ' ');
  return shown;
}

json::value parse(std::string_view text) {
  json::error_code error;
  json::value value = json::parse(text, error);
  if (error) {
    throw std::runtime_error("the answer is not JSON: " + excerpt(text));
  }
  return value;
}

void record(std::string_view data, Time now, Stream& stream) {
  if (data == "[DONE]") {
    return;
  }
  const json::value chunk = parse(data);
  if (find(chunk, "/error") != nullptr) {
    throw std::runtime_error("the stream failed: " + excerpt(data));
  }
  if (const auto text = text_at(chunk, "/choices/0/text"); !text.empty()) {
    if (stream.text_chunks++ == 0) {
      stream.first = now;
      stream.first_text = text;
    }
  }
  if (!text_at(chunk, "/choices/0/finish_reason").empty() && stream.finished == Time()) {
    stream.finished = now;
    stream.first = stream.text_chunks > 0 ? stream.first : now;
  }
  if (find(chunk, "/usage") != nullptr) {
    stream.prompt_tokens = count_at(chunk, "/usage/prompt_tokens");
    stream.cached_tokens = count_at(chunk, "/usage/prompt_tokens_details/cached_tokens");
    stream.output_tokens = count_at(chunk, "/usage/completion_tokens");
  }
}

Task<> send(http::Call& call, const http::RequestHead& head, std::string_view body) {
  const http::ResponseHead response = co_await call.send(head, body);
  if (response.status != 200) {
    const std::string reply = co_await call.read_all(max_reply_bytes);
    throw std::runtime_error(
        fmt::format("{} answered {}: {}", head.path, response.status, excerpt(reply)));
  }
}

Task<> stream_one(const http::Client& client, const http::RequestHead& head, std::string body,
                  Stream& stream) {
  http::Call call = co_await client.connect();
  stream.sent = Clock::now();
  co_await send(call, head, body);
  http::SseParser parser;
  for (auto piece = co_await call.read(); !piece.empty(); piece = co_await call.read()) {
    const Time now = Clock::now();
    for (const http::SseEvent& event : parser.feed(piece)) {
      record(event.data, now, stream);
    }
  }
  if (stream.finished == Time()) {
    throw std::runtime_error("the answer is not a stream that ends with a finish reason");
  }
  if (stream.prompt_tokens <= 0) {
    throw std::runtime_error("the stream reports no usage, so its tokens cannot be counted");
  }
}

Task<> find_model(const http::Client& client, const http::RequestHead& head, std::string& model) {
  http::Call call = co_await client.connect();
  co_await send(call, head, "");
  const std::string reply = co_await call.read_all(max_reply_bytes);
  model = text_at(parse(reply), "/data/0/id");
  if (model.empty()) {
    throw std::runtime_error("it lists no models; name one with --model");
  }
}

void run_together(const Target& target, std::vector<Task<>> tasks) {
  try {
    boost::asio::io_context context(1);
    for (Task<>& task : tasks) {
      spawn(context.get_executor(), std::move(task));
    }
    context.run();
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{}: {}", target.url, error.what()));
  }
}

}  // namespace

Server::Server(Target target) : target_(std::move(target)) {
  std::string& url = target_.url;
  url.erase(url.find_last_not_of('/') + 1);
  if (std::ranges::count(url, '/') == 2) {
    url += "/v1";
  }
  client_ = std::make_shared<http::Client>(url);
  target_.headers.push_back({"Content-Type", "application/json"});
  target_.headers.push_back({"x-headgate-cloud", "never"});
  if (target_.model.empty()) {
    const http::RequestHead head{"GET", "/models", target_.headers};
    std::vector<Task<>> tasks;
    tasks.push_back(find_model(*client_, head, target_.model));
    run_together(target_, std::move(tasks));
  }
}

std::vector<Stream> Server::complete(std::span<const std::string> prompts, int max_tokens) const {
  const http::RequestHead head{"POST", "/completions", target_.headers};
  std::vector<Stream> streams(prompts.size());
  std::vector<Task<>> tasks;
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    const json::value body{{"model", target_.model},
                           {"prompt", prompts[i]},
                           {"max_tokens", max_tokens},
                           {"temperature", 0},
                           {"ignore_eos", true},
                           {"stream", true},
                           {"stream_options", json::object{{"include_usage", true}}}};
    tasks.push_back(stream_one(*client_, head, json::serialize(body), streams[i]));
  }
  run_together(target_, std::move(tasks));
  return streams;
}

std::int64_t Server::count_tokens(const std::string& prompt) const {
  return complete({&prompt, 1}, 1).front().prompt_tokens;
}

}  // namespace headgate::bench
