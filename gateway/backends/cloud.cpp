#include "gateway/backends/cloud.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "gateway/api/openai_upstream.h"
#include "gateway/http/sse.h"

namespace headgate::backends {
namespace {

constexpr std::size_t max_error_bytes = std::size_t{1} << 20;

// For estimates, which err towards charging too much.
constexpr std::int64_t bytes_per_token = 3;

// A provider that stays silent for longer than a prefill takes is thinking, and bills for it.
constexpr std::chrono::seconds longest_prefill{5};
constexpr std::chrono::milliseconds thinking_token{10};

// No answer within its limit is this wordy, so past it the provider has ignored the limit.
constexpr std::int64_t most_bytes_per_token = 128;

bool blames_the_request(int status) {
  return status == 400 || status == 413 || status == 422;
}

std::int64_t text_bytes(const api::Event& event) {
  if (const auto* text = std::get_if<api::Text>(&event.content)) {
    return std::ssize(text->text);
  }
  const auto* piece = std::get_if<api::CallPiece>(&event.content);
  return piece != nullptr ? std::ssize(piece->name) + std::ssize(piece->arguments) : 0;
}

}  // namespace

// One request to the provider, from the connection to the last event.
class Cloud::Transfer : public Feed {
 public:
  Transfer(const Executor& executor, const Cloud& cloud, CloudJob job)
      : Feed(executor), cloud_(cloud), job_(std::move(job)), decoder_(job_.choices) {}

  static Task<> run(std::shared_ptr<Transfer> self) {
    try {
      co_await self->exchange();
    } catch (const api::Error& error) {
      self->fail_unless_whole(error, "it sent an error");
    } catch (const std::exception& error) {
      if (is_cancellation(error)) {
        throw;
      }
      self->fail_unless_whole({502, "upstream_error", error.what()}, error.what());
    }
  }

  api::Usage final_usage() const override {
    api::Usage used = usage();
    if (stream_began_ && !decoder_.usage()) {
      const auto silence = output_began_.value_or(Clock::now()) - *stream_began_;
      const std::int64_t unseen =
          std::max<std::int64_t>(0, (silence - longest_prefill) / thinking_token);
      used.output_tokens = std::min(used.output_tokens + unseen, limit());
    }
    return used;
  }

 private:
  std::int64_t limit() const { return std::int64_t{job_.max_tokens} * job_.choices; }

  Task<> exchange() {
    http::Call call = co_await cloud_.client_.connect();
    estimate_.prompt_tokens = job_.prompt_tokens.value_or(std::ssize(job_.body) / bytes_per_token);
    start(estimate_);
    const http::RequestHead request = request_head();
    const http::ResponseHead response = co_await call.send(request, job_.body);
    if (response.status != 200) {
      count({});
    }
    if (response.status != 200 && !blames_the_request(response.status)) {
      // The body stays unread: a provider's complaint about a key tends to quote the key.
      throw std::runtime_error(fmt::format("it answered with status {}", response.status));
    }
    const std::string_view type = http::find_header(response.headers, "content-type").value_or("");
    if (response.status != 200 || type.starts_with("application/json")) {
      std::string body = co_await call.read_all(max_error_bytes);
      throw api::openai::upstream_error(response.status == 200 ? 502 : response.status,
                                        std::move(body));
    }
    stream_began_ = Clock::now();
    co_await read_stream(call);
    if (!decoder_.complete()) {
      throw std::runtime_error("its stream ended before the answer did");
    }
    end();
  }

  http::RequestHead request_head() const {
    http::RequestHead head{
        "POST", job_.path, {{"Content-Type", "application/json"}, {"Accept", "text/event-stream"}}};
    if (!cloud_.key_.empty()) {
      head.headers.push_back({"Authorization", "Bearer " + cloud_.key_});
    }
    return head;
  }

  Task<> read_stream(http::Call& call) {
    http::SseParser parser;
    for (;;) {
      const std::string bytes = co_await call.read();
      if (bytes.empty()) {
        co_return;
      }
      for (http::SseEvent& event : parser.feed(bytes)) {
        if (event.data == "[DONE]") {
          co_return;
        }
        take(decoder_.decode(std::move(event.data)));
      }
    }
  }

  void take(std::vector<api::Event> events) {
    for (api::Event& event : events) {
      pieces_ += std::holds_alternative<api::Finished>(event.content) ? 0 : 1;
      bytes_ += text_bytes(event);
      emit(std::move(event));
    }
    if (pieces_ > 0 && !output_began_) {
      output_began_ = Clock::now();
    }
    estimate_.output_tokens = std::min(std::max(pieces_, bytes_ / bytes_per_token), limit());
    count(decoder_.usage().value_or(estimate_));
    if (std::max(pieces_, bytes_) > limit() * most_bytes_per_token) {
      throw std::runtime_error("its answer ran far past the output limit");
    }
  }

  // `cause` goes to the log, so it holds none of the provider's words, which may quote the prompt.
  void fail_unless_whole(const api::Error& error, std::string_view cause) {
    if (decoder_.complete()) {  // only the usage is missing
      end();
      return;
    }
    spdlog::warn("cloud {} failed: {}", cloud_.name_, cause);
    const std::string message = fmt::format("the cloud {} failed: {}", cloud_.name_, error.what());
    api::Error failure(error.status, error.code, error.status < 500 ? error.what() : message,
                       error.param);
    failure.relayed = true;
    fail(std::move(failure));
  }

  const Cloud& cloud_;
  CloudJob job_;
  api::openai::UpstreamDecoder decoder_;
  api::Usage estimate_;
  std::optional<Clock::time_point> stream_began_;
  std::optional<Clock::time_point> output_began_;
  std::int64_t pieces_ = 0;
  std::int64_t bytes_ = 0;
};

Cloud::Cloud(std::string name, const std::string& url, std::string key,
             const std::optional<std::filesystem::path>& authorities)
    : name_(std::move(name)), key_(std::move(key)), client_(url, {}, authorities) {}

Generation Cloud::generate(const Executor& executor, CloudJob job) const {
  const auto transfer = std::make_shared<Transfer>(executor, *this, std::move(job));
  return {transfer, spawn_cancellable(executor, Transfer::run(transfer))};
}

}  // namespace headgate::backends
