// A client that hangs up throws from whichever co_await its request has reached. Destructors then
// stop the generation, give up the place in the queue, settle the charge and write the record.
#include "gateway/request_path.h"

#include <fmt/core.h>

#include "gateway/overflow.h"
#include "gateway/placement.h"
#include "router/classify.h"

namespace headgate::gateway {
namespace {

// A smaller body is parsed before any stream could notice.
constexpr std::size_t most_bytes_parsed_in_place = std::size_t{512} << 10;

// The request may be what kills them.
constexpr int most_engines_lost = 2;

api::Error no_images(std::string_view model) {
  return {400, "images_not_supported",
          fmt::format("the request has images, and no back end of {} accepts them", model)};
}

api::Error resting(const CloudEntry& cloud) {
  return {503, "cloud_unavailable",
          fmt::format("the cloud {} is left alone for a while, after failing or asking for that",
                      cloud.config.name)};
}

class RequestPath {
 public:
  RequestPath(Visit& visit, const api::Dialect& dialect)
      : visit_(visit), dialect_(dialect), services_(visit.services), record_(visit.record) {}

  Task<> answer() {
    co_await parse();
    if (!services_.fleet.clouds().empty()) {
      co_await overflow_.emplace(visit_, request_).announce();
    }
    if (const auto cloud = services_.fleet.find_cloud(request_.model)) {
      co_await run_on_named_cloud(*cloud);
    } else {
      co_await route();
    }
    co_await visit_.responder.finish(record_.usage);
  }

  Task<std::int32_t> count_tokens() {
    co_await parse();
    if (const auto cloud = services_.fleet.find_cloud(request_.model)) {
      check_right_to(cloud->config.name);
      co_return estimate_for(*cloud).tokens;
    }
    address();
    co_return co_await placement_->count_tokens();
  }

 private:
  Task<> route() {
    address();
    visit_.responder.begin(dialect_.encoder(request_, model_->name), request_.stream);
    for (bool answered = false; !answered;) {
      co_await placement_->measure();
      Queue::Ticket ticket(services_.queue, placement_->routing());
      co_await wait_for_route(ticket);
      if (placement_->can_be_tokenized()) {
        // It was routed without tokens. Its ticket keeps the engine loaded while it gets them.
        co_await placement_->measure();
        continue;
      }
      const router::Decision& decision = *ticket.decision();
      if (const auto* start = std::get_if<router::Start>(&decision.outcome)) {
        answered = co_await run_on_engine(*start, ticket);
      } else if (std::holds_alternative<router::Overflow>(decision.outcome)) {
        answered = co_await overflow(decision.request_class);
      } else if (!follow_pin()) {
        throw refusal(std::get<router::Refuse>(decision.outcome));
      }
    }
  }

  // 1. The body becomes a Request.
  Task<> parse() {
    std::string body = co_await visit_.exchange.read_body();
    body_bytes_ = body.size();
    const auto work = [&] {
      request_ = dialect_.parse(std::move(body), visit_.exchange.head().headers);
    };
    if (body_bytes_ > most_bytes_parsed_in_place) {
      co_await services_.text_threads.run(work);
    } else {
      work();
    }
  }

  // 2. The request finds its model, and the headers say where it may run. Its Placement then
  // measures it.
  void address() {
    model_ = &services_.fleet.find_model(request_.model);
    check_right_to(model_->name);
    router::Request routing{.caller = std::hash<std::string>()(visit_.caller.name),
                            .away = overflow_ && overflow_->is_away(),
                            .explain = !visit_.header("x-headgate-explain").empty(),
                            .arrived = record_.arrived};
    placement_.emplace(services_, *model_, request_, body_bytes_, policy::cache_salt(visit_.caller),
                       std::move(routing));
    follow_pin();
    record_.choices = request_.choices();
  }

  // True if the name now stands for another engine than before, as it may after a reload.
  bool follow_pin() {
    const std::string_view name = visit_.header("x-headgate-engine");
    if (name.empty()) {
      return false;
    }
    const router::EngineId id = services_.fleet.find_engine(model_->engines, name);
    return std::exchange(placement_->routing().pin, id) != id;
  }

  // 3. It waits until the router starts it, lets it overflow or refuses it.
  Task<> wait_for_route(Queue::Ticket& ticket) {
    if (!record_.first_token) {
      record_.route = {no_route, no_route, "queued"};
      record_.routed.reset();
      record_.predicted.reset();
      record_.explanation.clear();
    }
    while (!ticket.decision()) {
      placement_->routing().has_waited = true;
      co_await ticket.wait(visit_.responder.deadline());
      visit_.responder.send({});
    }
    record_.route.request_class = router::to_string(ticket.decision()->request_class);
    record_.route.reason = ticket.decision()->reason;
  }

  // 4a. It runs on an engine. False if that fails it, and another may do better.
  Task<bool> run_on_engine(router::Start start, Queue::Ticket& ticket) {
    backends::Engine& engine = services_.fleet.engine(start.engine);
    bool reached = false;
    try {
      const backends::Job job =
          co_await placement_->job_for(start.engine, ticket.decision()->request_class);
      visit_.bind(engine.name());
      explain(start, *ticket.decision());
      backends::Generation generation = engine.generate(job);
      reached = true;
      const std::function<void()> report = [&] {
        ticket.report(job.transcript != nullptr ? job.transcript->progress() : generation.usage());
      };
      co_await visit_.relay(generation, report);
      ticket.finish();
      placement_->learn(generation.usage());
      if (overflow_) {
        overflow_->set_away(false);
      }
    } catch (const api::Error& error) {
      engines_lost_ += reached && !model_->is_server(start.engine) ? 1 : 0;
      if (!error.retryable || engines_lost_ == most_engines_lost) {
        throw;
      }
      if (!placement_->hand_over(start.engine, error)) {
        begin_again(error);
      }
      co_return false;
    }
    co_return true;
  }

  // 4b. Or it goes to the first cloud that policy allows and that answers. False if there is none.
  Task<bool> overflow(RequestClass request_class) {
    placement_->routing().may_overflow = false;
    const Clouds clouds = overflow_ ? model_->clouds : Clouds();  // a reload may change the model's
    for (const auto& cloud : clouds) {
      if (!can_serve(*cloud, request_)) {
        continue;
      }
      if (!cloud->backend.available(Clock::now())) {
        cloud_failure_ = resting(*cloud).what();
        continue;
      }
      try {
        const bool answered =
            co_await overflow_->run_on(*cloud, request_class, placement_->exact_prompt_tokens());
        if (answered) {
          overflow_->set_away(true);
          co_return true;
        }
      } catch (const api::Error& error) {
        if (!error.retryable) {
          throw;
        }
        begin_again(error);
        cloud_failure_ = error.what();
      }
    }
    if (!record_.kept_local.empty()) {
      services_.metrics.kept_local(record_.kept_local);
    }
    co_return false;
  }

  // 4c. Or it is refused.
  api::Error refusal(const router::Refuse& refuse) {
    using Why = router::Refuse::Why;
    if (refuse.why == Why::too_long) {
      return api::context_overflow(placement_->routing().prompt_tokens, refuse.context);
    }
    if (refuse.why == Why::images) {
      return no_images(model_->name);
    }
    if (const auto& failure = placement_->failure();
        failure && (failure->retryable || refuse.why == Why::no_engine)) {
      return *failure;
    }
    const bool full = refuse.why == Why::queue_full;
    std::string message = full ? fmt::format("every engine is busy, and {} requests are waiting",
                                             services_.queue.waiting())
                               : fmt::format("no engine can serve {}: {}", model_->name,
                                             services_.fleet.failures(*model_));
    if (!cloud_failure_.empty()) {
      message += "; " + cloud_failure_;
    }
    api::Error error(full ? 429 : 503, full ? "queue_full" : "engine_down", message);
    error.retry_after = refuse.retry_after;
    return error;
  }

  // A request that names a cloud is under the same policy, but no engine stands in for that model.
  Task<> run_on_named_cloud(const CloudEntry& cloud) {
    const std::string& name = cloud.config.name;
    check_right_to(name);
    visit_.responder.begin(dialect_.encoder(request_, name), request_.stream);
    if (request_.has_images() && !cloud.config.images) {
      throw no_images(name);
    }
    if (!cloud.backend.available(Clock::now())) {
      throw resting(cloud);
    }
    const std::int32_t tokens = estimate_for(cloud).tokens;
    const RequestClass request_class =
        router::classify({.prompt_tokens = tokens, .has_tools = request_.uses_tools()}, tokens);
    record_.route = {no_route, std::string(router::to_string(request_class)), "named"};
    record_.choices = request_.choices();
    const bool answered = co_await overflow_->run_on(cloud, request_class, std::nullopt);
    if (!answered) {
      services_.metrics.kept_local(record_.kept_local);
      throw api::Error(403, "kept_local",
                       fmt::format("policy keeps this request from the cloud {}, for the reason "
                                   "'{}'; ask for a local model",
                                   name, record_.kept_local));
    }
  }

  backends::Estimate estimate_for(const CloudEntry& cloud) const {
    return services_.fleet.find_model(cloud.config.model)
        .estimator.estimate(request_, policy::cache_salt(visit_.caller));
  }

  void check_right_to(const std::string& model) const {
    if (!policy::may_ask_for(visit_.caller, model)) {
      throw api::Error(403, "model_not_allowed",
                       fmt::format("the key {} may not ask for {}", visit_.caller.name, model),
                       "model");
    }
  }

  // Throws `cause` if the client has seen a part of the answer.
  void begin_again(const api::Error& cause) {
    if (!request_.stream) {
      visit_.responder.begin(dialect_.encoder(request_, model_->name), false);
    } else if (visit_.responder.committed()) {
      throw api::Error(cause);
    }
    record_.first_token.reset();
    placement_->begin_again();
  }

  void explain(const router::Start& start, const router::Decision& decision) {
    if (record_.first_token) {
      return;
    }
    record_.predicted = start.first_token;
    if (placement_->routing().explain) {
      const metrics::Seconds queued = *record_.routed - record_.arrived;
      record_.explanation = {
          {"x-headgate-candidates", services_.queue.describe(decision)},
          {"x-headgate-prediction", fmt::format("queued={:.4f}s first_token={:.4f}s",
                                                queued.count(), start.first_token.count())}};
    }
  }

  Visit& visit_;
  const api::Dialect& dialect_;
  Services& services_;
  Record& record_;
  std::size_t body_bytes_ = 0;
  api::Request request_;
  Model* model_ = nullptr;
  std::optional<Placement> placement_;
  std::optional<Overflow> overflow_;  // if there are clouds
  int engines_lost_ = 0;
  std::string cloud_failure_;
};

}  // namespace

Task<> answer(Visit& visit, const api::Dialect& dialect) {
  RequestPath path(visit, dialect);
  co_await path.answer();
}

Task<std::int32_t> count_tokens(Visit& visit, const api::Dialect& dialect) {
  RequestPath path(visit, dialect);
  co_return co_await path.count_tokens();
}

}  // namespace headgate::gateway
