#include "gateway/overflow.h"

#include "gateway/api/document.h"
#include "gateway/api/upstream.h"
#include "gateway/conversation.h"

namespace headgate::gateway {
namespace {

constexpr std::size_t most_unscreened_bytes = std::size_t{64} << 20;

// Settles a permit with whatever was used by the time that it goes out of scope.
class Charge {
 public:
  Charge(ThreadPool& policy_thread, policy::Permit permit, const api::Usage& usage)
      : policy_thread_(policy_thread),
        permit_(std::make_shared<policy::Permit>(std::move(permit))),
        usage_(usage) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

  ~Charge() {
    const policy::Usage used{.prompt_tokens = usage_.prompt_tokens,
                             .cached_tokens = usage_.cached_tokens,
                             .output_tokens = usage_.output_tokens,
                             .cache_write_tokens = usage_.cache_write_tokens};
    policy_thread_.post([permit = permit_, used] { permit->settle(used); });
  }

  std::int32_t max_tokens() const { return permit_->max_tokens(); }

 private:
  ThreadPool& policy_thread_;
  std::shared_ptr<policy::Permit> permit_;
  const api::Usage& usage_;
};

std::int64_t count_images(const api::Request& request) {
  std::int64_t count = 0;
  if (const api::Conversation* chat = request.conversation()) {
    for (const api::Message& message : chat->messages) {
      count += std::ssize(message.images);
    }
  }
  return count;
}

}  // namespace

bool can_serve(const CloudEntry& cloud, const api::Request& request) {
  return (cloud.config.images || !request.has_images()) &&
         !api::obstacle(request, cloud.backend.upstream());
}

Overflow::Overflow(Visit& visit, const api::Request& request)
    : visit_(visit),
      request_(request),
      turn_(turn_of(visit.caller, visit.exchange.head().headers, request)) {}

// The policy's one thread takes work in order, so it has seen this before any later turn asks.
Task<> Overflow::announce() {
  Services& services = visit_.services;
  const std::size_t bytes = request_.source->raw((*request_.source)[0]).size();
  const std::size_t backlog = services.unscreened_bytes += bytes;
  const std::function<void()> note = [&services, turn = turn_, body = request_.source, bytes] {
    services.egress.note(turn, *body, std::chrono::system_clock::now());
    services.unscreened_bytes -= bytes;
  };
  services.policy_thread.post(note);
  if (backlog > most_unscreened_bytes) {
    const std::function<void()> catch_up = [] {};
    co_await services.policy_thread.run(catch_up);
  }
}

Task<bool> Overflow::run_on(const CloudEntry& cloud, RequestClass request_class,
                            std::optional<std::int64_t> prompt_tokens) {
  Services& services = visit_.services;
  std::optional<api::UpstreamRequest> written;
  std::variant<policy::Permit, policy::Hold> verdict = policy::Hold::unscreened;
  const std::function<void()> ask_policy = [&] {
    written.emplace(request_, cloud.backend.upstream());
    const policy::Outbound outbound{.turn = turn_,
                                    .body = written->content(),
                                    .agent = request_class == RequestClass::agent,
                                    .max_tokens = request_.max_tokens,
                                    .choices = request_.choices(),
                                    .images = count_images(request_),
                                    .asks_for_cache = written->asks_for_cache()};
    verdict = services.egress.decide(outbound, cloud.config, std::chrono::system_clock::now());
  };
  co_await services.policy_thread.run(ask_policy);
  if (const auto* hold = std::get_if<policy::Hold>(&verdict)) {
    visit_.record.kept_local = policy::to_string(*hold);
    co_return false;
  }
  visit_.record.kept_local = {};
  visit_.bind(cloud.config.name);
  const Charge charge(services.policy_thread, std::get<policy::Permit>(std::move(verdict)),
                      visit_.record.usage);
  backends::Generation generation = cloud.backend.generate(
      services.executor, {request_, *written, charge.max_tokens(), prompt_tokens});
  const std::function<void()> unwatched;
  co_await visit_.relay(generation, unwatched);
  co_return true;
}

}  // namespace headgate::gateway
