#include "gateway/backends/server_engine.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "gateway/backends/link.h"
#include "gateway/backends/rehearsal.h"

namespace headgate::backends {
namespace {

constexpr std::chrono::seconds survey_interval{2};
constexpr std::chrono::seconds survey_patience{10};  // for each answer
// So many in a row take a server down although it passes its checks.
constexpr int most_failed_requests = 3;

// uvicorn and llama.cpp close an unused connection after five.
constexpr std::chrono::seconds longest_server_idle{4};

// An event is usually one token, so its bytes count only where a server sends many at once.
constexpr std::int64_t server_bytes_per_token = 6;

constexpr std::size_t max_rehearsal_bytes = std::size_t{64} << 20;

[[noreturn]] void throw_retryable(api::Error error) {
  error.retryable = true;
  throw api::Error(std::move(error));
}

// Where a server can, it keeps each key's cache apart, whatever salt the client has asked for.
std::string salted(std::string body, api::Flavour flavour, std::uint64_t salt) {
  if (flavour == api::Flavour::vllm || flavour == api::Flavour::sglang) {
    return with_members(std::move(body), fmt::format(R"("cache_salt":"{:016x}")", salt));
  }
  return body;
}

}  // namespace

class ServerEngine::Run final : public Transfer {
 public:
  Run(ServerEngine& engine, const Job& job, Order order, std::string rehearsal)
      : Transfer(engine.executor_, engine.destination_, std::move(order)),
        engine_(engine),
        request_(job.request),
        cache_salt_(job.cache_salt),
        rehearsal_(std::move(rehearsal)) {
    engine_.runs_.insert(this);
  }

  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() override {
    engine_.runs_.erase(this);
    engine_.report_release();
  }

 private:
  Task<> work() override { return rehearsal_.empty() ? exchange() : rehearse_first(); }

  Task<> rehearse_first() {
    co_await rehearse();
    co_await exchange();
  }

  Task<> rehearse() {
    const std::string body = std::exchange(rehearsal_, {});
    const http::RequestHead head = head_for("/chat/completions");
    http::Call call = co_await destination().client.connect();
    const http::ResponseHead response = co_await call.send(head, body);
    if (response.status != 200) {
      co_await throw_refusal(call, response);
    }
    std::string reply = co_await call.read_all(max_rehearsal_bytes);
    const std::int32_t context = engine_.survey_->hello.context;
    // Without its word, only this is sure: a token is at least a byte.
    if (!rehearsal_fits(std::move(reply)).value_or(std::ssize(body) < context)) {
      throw api::context_overflow(context, context);
    }
  }

  // Some servers refuse a prompt that fits, for an output limit that does not. Their count may be
  // only a lower bound, so a chat goes again with no limit, which to them means the room left.
  std::optional<std::string> amended(const api::Error& refusal) override {
    const api::Overflow told = refusal.overflow.value_or(api::Overflow());
    const std::int64_t room = told.context - told.prompt;
    if (told.prompt <= 0 || room <= 0 || room * request_.choices() >= output_limit().value_or(0)) {
      return std::nullopt;
    }
    const auto limit = static_cast<std::int32_t>(room);
    const api::Upstream& upstream = engine_.survey_->upstream;
    std::string body =
        api::UpstreamRequest(request_, upstream)
            .body(request_.conversation() != nullptr ? std::nullopt : std::optional(limit));
    return salted(std::move(body), upstream.flavour, cache_salt_);
  }

  bool may_fit_elsewhere() const override { return true; }

  void concluded(Outcome outcome) override {
    if (outcome == Outcome::answered) {
      engine_.failures_ = 0;
    } else if (outcome == Outcome::failed && engine_.state_ == State::up) {
      ++engine_.failures_;
      engine_.wakeup_.notify();
    }
  }

  ServerEngine& engine_;
  const api::Request& request_;  // gone once the transfer is cancelled
  std::uint64_t cache_salt_;
  std::string rehearsal_;
};

ServerEngine::ServerEngine(const Executor& executor, config::Engine config, Observer observer)
    : executor_(executor),
      config_(std::move(config)),
      observer_(std::move(observer)),
      destination_("engine " + config_.name, config_.endpoint, longest_server_idle),
      surveyor_(config_, destination_, {survey_patience, survey_patience, longest_server_idle}),
      wakeup_(executor) {
  stop_ = spawn_cancellable(executor, supervise());
}

void ServerEngine::pause() {
  paused_ = true;
  observer_.changed();
  report_release();
}

void ServerEngine::resume() {
  paused_ = false;
  observer_.changed();
}

void ServerEngine::report_release() const {
  if (released()) {
    observer_.released();
  }
}

const std::string& ServerEngine::failure() const {
  static const std::string paused = "it is paused";
  return paused_ ? paused : failure_;
}

std::optional<api::Error> ServerEngine::obstacle(const api::Request& request) const {
  return survey_ ? api::obstacle(request, survey_->upstream) : std::nullopt;
}

Generation ServerEngine::generate(const Job& job) {
  if (state() != State::up) {
    throw_retryable({503, "engine_down", fmt::format("{} is down: {}", name(), failure())});
  }
  const api::Upstream& upstream = survey_->upstream;
  std::optional<std::int32_t> limit = job.request.max_tokens;
  if (const std::int32_t context = survey_->hello.context; context > 0) {
    const std::int32_t room = context - job.prompt_tokens;
    if (room <= 0) {
      throw_retryable(api::context_overflow(job.prompt_tokens, context));
    }
    limit = std::min(limit.value_or(room), room);
  }
  api::UpstreamRequest written(job.request, upstream);
  Transfer::Order order{
      .head = {"POST", std::string(written.path()), written.headers(destination_.key)},
      .body = salted(std::move(written).body(limit), upstream.flavour, job.cache_salt),
      .decoder = api::upstream_decoder(job.request, upstream.flavour),
      .prompt_tokens = job.prompt_tokens,
      .bytes_per_token = server_bytes_per_token};
  if (limit) {
    order.output_limit = std::int64_t{*limit} * job.request.choices();
  }
  const bool truncates = upstream.flavour == api::Flavour::ollama;
  return Transfer::begin(
      executor_, std::make_shared<Run>(*this, job, std::move(order),
                                       truncates ? rehearsal_body(job.request, upstream) : ""));
}

Task<> ServerEngine::supervise() {
  constexpr BackOff back_off{.longest = std::chrono::seconds(15)};
  for (auto pause = back_off.first;; pause = std::min(2 * pause, back_off.longest)) {
    try {
      co_await watch();
    } catch (const std::exception& error) {
      if (is_cancellation(error)) {
        throw;
      }
      const bool loading = dynamic_cast<const StillLoading*>(&error) != nullptr;
      if (loading || (state_ == State::up && Clock::now() - up_since_ > back_off.stable)) {
        pause = back_off.first;
      }
      if (!loading || state_ != State::loading) {
        go_down(error.what());
      }
    }
    co_await wakeup_.wait(Clock::now() + pause);
  }
}

// Throws when the server cannot serve.
Task<> ServerEngine::watch() {
  for (failures_ = 0; failures_ < most_failed_requests;) {
    survey_began_ = Clock::now();
    try {
      std::optional<Survey> known = state_ == State::up ? survey_ : std::nullopt;
      Survey survey = co_await surveyor_.survey(std::move(known));
      adopt(std::move(survey));
    } catch (const http::ClientError& error) {
      if (!excuses(error)) {
        throw;
      }
    }
    if (failures_ < most_failed_requests) {
      co_await wakeup_.wait(Clock::now() + survey_interval);
    }
  }
  survey_began_ = {};  // it answers, so the requests that it has may yet end well
  throw std::runtime_error(fmt::format("it failed {} requests in a row", failures_));
}

// A server that is at work for us is alive: one that has sent us something, or a simple one that
// answers nothing else while it has a request.
bool ServerEngine::excuses(const http::ClientError& error) const {
  return state_ == State::up && error.kind() == http::ClientError::Kind::silent &&
         std::ranges::any_of(runs_, [this](const Run* run) {
           return run->last_heard() > survey_began_ ||
                  survey_->upstream.flavour == api::Flavour::other;
         });
}

void ServerEngine::adopt(Survey survey) {
  const bool returns = state_ == State::down && survey_;
  const bool changed = state_ != State::up || survey.hello != survey_->hello;
  const bool load_changed = survey_ ? survey.load != survey_->load : false;
  survey_ = std::move(survey);
  if (std::exchange(state_, State::up) != State::up) {
    up_since_ = Clock::now();
    failure_.clear();
  }
  if (returns) {
    observer_.restarted();
  }
  if (changed) {
    const protocol::Hello& hello = survey_->hello;
    const auto known = [](std::int32_t count) {
      return count > 0 ? std::to_string(count) : "unknown";
    };
    spdlog::info("engine {} is up: {}, model {:?}, context {}, concurrency {}, {}", name(),
                 hello.device, survey_->upstream.model, known(hello.context),
                 known(hello.max_concurrency), hello.accepts_images ? "images" : "no images");
    observer_.changed();
  }
  if (survey_->load || load_changed) {
    observer_.load_changed(survey_->load.value_or(protocol::Load()));
  }
}

void ServerEngine::go_down(const std::string& cause) {
  if (std::exchange(failure_, cause) != cause) {
    spdlog::error("engine {} is down: {:?}", name(), cause);
  }
  for (Run* run : runs_) {
    if (run->last_heard() < survey_began_) {
      run->abandon(cause);
    }
  }
  if (std::exchange(state_, State::down) != State::down) {
    observer_.changed();
  }
}

}  // namespace headgate::backends
