#include "gateway/backends/transfer.h"

#include <boost/algorithm/string/replace.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "gateway/http/sse.h"

namespace headgate::backends {
namespace {

constexpr std::size_t max_error_bytes = std::size_t{1} << 20;
constexpr std::size_t max_whole_bytes = std::size_t{64} << 20;

// No answer within its limit is this wordy, so past it the server has ignored the limit.
constexpr std::int64_t most_bytes_per_token = 128;
constexpr std::int64_t most_tokens = std::int64_t{1} << 21;  // of an answer without a limit

// Of its text, or of its part of a call.
std::size_t text_bytes(const api::Event& event) {
  if (const auto* text = std::get_if<api::Text>(&event.content)) {
    return text->text.size();
  }
  const auto* piece = std::get_if<api::CallPiece>(&event.content);
  return piece != nullptr ? piece->name.size() + piece->arguments.size() : 0;
}

// A server that asks for the same request again finds no fault in it.
bool blames_the_request(const http::ResponseHead& response) {
  const int status = response.status;
  return (status == 400 || status == 413 || status == 422) &&
         http::find_header(response.headers, "x-should-retry") != "true";
}

bool says_it_is_full(int status) {
  return status == 429 || status == 503 || status == 529;
}

// OpenAI says so with a 429, and Anthropic with a 400.
bool asks_for_money(const api::Error& error) {
  const std::string_view message = error.what();
  return error.code == "insufficient_quota" ||
         message.starts_with("Your credit balance is too low") ||
         message.starts_with("You have reached your specified");
}

}  // namespace

std::string with_members(std::string object, std::string_view members) {
  object.erase(object.rfind('}')).append(",").append(members).append("}");
  return object;
}

Destination::Destination(std::string title, const config::Endpoint& endpoint,
                         std::chrono::seconds idle)
    : title(std::move(title)),
      key(endpoint.key),
      client(endpoint.url, {.idle = idle}, endpoint.ca_file) {
  if (!config::is_private(client.host())) {
    client.use_proxy_of_environment();
  }
}

Generation Transfer::begin(const Executor& executor, const std::shared_ptr<Transfer>& transfer) {
  transfer->cancel_ = spawn_cancellable(executor, run(transfer));
  // The Generation owns the transfer.
  return {transfer, [self = transfer.get()] {
            if (!std::exchange(self->over_, true)) {
              self->cancel_();
            }
          }};
}

void Transfer::abandon(const std::string& cause) {
  if (!std::exchange(over_, true)) {
    cancel_();
    report({502, "upstream_error", cause}, cause);
  }
}

Clock::duration Transfer::unexplained_silence() const {
  return sent_at_ && !order_.decoder->usage() ? output_began_.value_or(Clock::now()) - *sent_at_
                                              : Clock::duration();
}

Task<> Transfer::run(std::shared_ptr<Transfer> self) {
  try {
    std::optional<std::string> body;
    try {
      co_await self->work();
    } catch (const api::Error& error) {
      body = self->over_ || self->status_ != 400 ? std::nullopt : self->amended(error);
      if (!body) {
        throw;
      }
    }
    if (body) {
      self->status_ = 200;
      self->order_.body = std::move(*body);
      co_await self->exchange();
    }
    if (!std::exchange(self->over_, true)) {
      self->end();
      self->concluded(Outcome::answered);
    }
  } catch (const api::Error& error) {
    const int status = self->status_;
    self->conclude(error, status == 200 ? "it sent an error"
                                        : fmt::format("it answered with status {}", status));
  } catch (const std::exception& error) {
    if (!is_cancellation(error)) {
      self->conclude({502, "upstream_error", error.what()}, error.what());
    }
  }
}

Task<> Transfer::exchange() {
  http::Call call = co_await destination_.client.connect();
  estimate_.prompt_tokens = order_.prompt_tokens;
  start(estimate_);
  http::ResponseHead response;
  sent_at_ = Clock::now();
  try {
    response = co_await call.send(order_.head, order_.body);
  } catch (const http::ClientError& error) {
    if (error.kind() == http::ClientError::Kind::unreached) {
      sent_at_.reset();
      count({});
    }
    throw;
  }
  last_heard_ = Clock::now();
  if (response.status != 200) {
    co_await throw_refusal(call, response);
  }
  // An open stream should hold little memory.
  std::string().swap(order_.body);
  order_.head = {};
  const std::string_view type = http::find_header(response.headers, "content-type").value_or("");
  const bool whole = type.starts_with("application/json");
  response = {};

  api::UpstreamDecoder& decoder = *order_.decoder;
  std::vector<api::Event> events;
  if (whole) {
    std::string body = co_await call.read_all(max_whole_bytes);
    decoder.decode_whole(std::move(body), events);
    take(events);
  }
  for (http::SseParser parser; !whole && !decoder.closed();) {
    std::string bytes = co_await call.read();
    if (bytes.empty()) {
      break;
    }
    last_heard_ = Clock::now();
    for (http::SseEvent& event : parser.feed(bytes)) {
      if (!decoder.closed()) {
        decoder.decode(std::move(event.data), events);
        take(events);
      }
    }
  }
  if (!decoder.complete()) {
    throw std::runtime_error("its stream ended before the answer did");
  }
  co_await call.skip_rest();
}

Task<> Transfer::throw_refusal(http::Call& call, const http::ResponseHead& response) {
  status_ = response.status;
  retry_after_ = http::retry_after(response.headers, std::chrono::system_clock::now());
  sent_at_.reset();
  count({});
  const bool verdict = blames_the_request(response);
  std::string body = co_await call.read_all(max_error_bytes);
  const api::Error error = api::upstream_error(verdict ? status_ : 502, std::move(body));
  unpaid_ = (status_ == 402 && !retry_after_) || asks_for_money(error);
  if (!unpaid_ && (verdict || status_ == 404 || status_ == 500)) {
    throw api::Error(error);
  }
  // Its words stay here: a complaint about a key or an account tends to quote part of it.
  throw std::runtime_error(unpaid_ ? "the account has run out of money"
                                   : fmt::format("it answered with status {}", status_));
}

void Transfer::take(std::vector<api::Event>& events) {
  for (api::Event& event : events) {
    const auto bytes = static_cast<std::int64_t>(text_bytes(event));
    pieces_ += bytes > 0 ? 1 : 0;
    bytes_ += std::max<std::int64_t>(bytes, 1);
    emit(std::move(event));
  }
  events.clear();
  if (pieces_ > 0 && !output_began_) {
    output_began_ = last_heard_;
  }
  const std::int64_t limit = order_.output_limit.value_or(most_tokens);
  const std::int64_t tokens = pieces_ > 0 ? std::max(pieces_, bytes_ / order_.bytes_per_token) : 0;
  estimate_.output_tokens = std::min(tokens, limit);
  if (const api::Usage* told = order_.decoder->prompt_usage()) {
    estimate_.prompt_tokens = told->prompt_tokens;
    estimate_.cached_tokens = told->cached_tokens;
    estimate_.cache_write_tokens = told->cache_write_tokens;
  }
  count(order_.decoder->usage() ? *order_.decoder->usage() : estimate_);
  if (bytes_ > limit * most_bytes_per_token) {
    throw std::runtime_error("its answer ran far past the output limit");
  }
}

void Transfer::conclude(const api::Error& error, const std::string& cause) {
  if (std::exchange(over_, true)) {
    return;
  }
  report(error, cause);
  if (order_.decoder->complete()) {
    concluded(Outcome::answered);
  } else if (unpaid_) {
    concluded(Outcome::unpaid);
  } else if (error.status < 500) {
    concluded(Outcome::refused);
  } else {
    concluded(says_it_is_full(status_) ? Outcome::full : Outcome::failed);
  }
}

// `cause` goes to the log, so it holds none of the server's words, which may quote the prompt.
void Transfer::report(const api::Error& error, const std::string& cause) {
  if (order_.decoder->complete()) {  // only the usage is missing
    end();
    return;
  }
  std::string message =
      boost::replace_all_copy(std::string(error.what()), destination_.key, "[key]");
  if (error.status >= 500) {
    spdlog::warn("{} failed: {}", destination_.title, cause);
    message = fmt::format("the {} failed: {}", destination_.title, message);
  }
  api::Error failure(error.status, error.code, message, error.param);
  failure.overflow = error.overflow;
  failure.retry_after = retry_after_;
  failure.relayed = error.relayed;
  failure.retryable = error.status >= 500 || (error.overflow && may_fit_elsewhere());
  fail(std::move(failure));
}

}  // namespace headgate::backends
