#include "gateway/backends/cloud.h"

#include <algorithm>

namespace headgate::backends {
namespace {

constexpr std::int64_t cloud_bytes_per_token = 3;

// A provider that stays silent for longer than a prefill takes is thinking, and bills for it.
constexpr std::chrono::seconds longest_prefill{5};
constexpr std::chrono::milliseconds thinking_token{10};

constexpr std::chrono::seconds longest_cloud_idle{30};
constexpr std::chrono::minutes unpaid_rest{5};

class BilledTransfer final : public Transfer {
 public:
  BilledTransfer(const Executor& executor, const Destination& destination, Order order,
                 Breaker& breaker)
      : Transfer(executor, destination, std::move(order)), breaker_(breaker) {
    breaker_.sent(Clock::now());
  }

  api::Usage final_usage() const override {
    api::Usage used = usage();
    if (const auto thinking = unexplained_silence() - longest_prefill; thinking.count() > 0) {
      used.output_tokens =
          std::min(used.output_tokens + thinking / thinking_token, *output_limit());
    }
    return used;
  }

 private:
  void concluded(Outcome outcome) override {
    const Clock::time_point now = Clock::now();
    if (outcome == Outcome::answered || outcome == Outcome::refused) {
      breaker_.succeeded();
    } else if (outcome == Outcome::unpaid) {
      breaker_.rest_until(now + unpaid_rest);
    } else if (retry_after()) {
      breaker_.rest_until(now + *retry_after());
    } else {
      breaker_.failed(now);
    }
  }

  Breaker& breaker_;
};

}  // namespace

Cloud::Cloud(const config::Cloud& config)
    : upstream_{.flavour = config.type == config::CloudType::anthropic
                               ? api::Flavour::anthropic
                               : api::cloud_flavour(config.endpoint.url),
                .model = config.upstream_model,
                .paid = true},
      destination_("cloud " + config.name, config.endpoint, longest_cloud_idle) {
  destination_.client.never_resend();  // one permit pays for one request
}

Generation Cloud::generate(const Executor& executor, const CloudJob& job) const {
  // While this request waited for its permit, another may have become the one that tries it.
  if (!available(Clock::now())) {
    api::Error error(503, "cloud_unavailable", "the " + destination_.title + " has begun a rest");
    error.retryable = true;
    throw api::Error(std::move(error));
  }
  Transfer::Order order{
      .head = {"POST", std::string(job.written.path()), job.written.headers(destination_.key)},
      .body = job.written.body(job.max_tokens),
      .decoder = api::upstream_decoder(job.request, upstream_.flavour),
      .output_limit = std::int64_t{job.max_tokens} * job.request.choices(),
      .bytes_per_token = cloud_bytes_per_token};
  order.prompt_tokens = job.prompt_tokens.value_or(std::ssize(order.body) / cloud_bytes_per_token);
  return Transfer::begin(executor, std::make_shared<BilledTransfer>(executor, destination_,
                                                                    std::move(order), *breaker_));
}

}  // namespace headgate::backends
