#include "gateway/record.h"

#include <spdlog/spdlog.h>

namespace headgate::gateway {
namespace {

using metrics::Outcome;
using metrics::Seconds;

std::string log_line(const Record& record, const metrics::Served& served) {
  std::string line(record.endpoint);
  const auto add = [&line](std::string_view name, std::string_view value) {
    if (!value.empty() && value != no_route) {
      line += fmt::format(" {}={}", name, value);
    }
  };
  line += record.outcome == Outcome::cancelled ? " cancelled" : fmt::format(" {}", record.status);
  add("error", record.error_code);
  add("id", record.id);
  add("key", record.caller);
  add("engine", served.engine);
  add("class", served.request_class);
  add("reason", served.reason);
  add("kept_local", record.kept_local);
  if (record.routed) {
    line += fmt::format(" prompt={} cached={} output={} queued={:.3f}s", served.prompt_tokens,
                        served.cached_tokens, served.output_tokens, served.queued.count());
  }
  if (served.first_token) {
    line += fmt::format(" first_token={:.3f}s", served.first_token->count());
  }
  return line + fmt::format(" total={:.3f}s", served.total.count());
}

}  // namespace

void Record::fail(const api::Error& error) {
  outcome = Outcome::failed;
  status = error.status;
  // A provider chooses its own codes, so none of them is trusted in a log or a label.
  error_code = error.relayed ? "upstream_error" : error.code;
}

Record::~Record() {
  if (routine && outcome != Outcome::failed) {
    return;
  }
  metrics::Served served{.engine = route.engine,
                         .request_class = route.request_class,
                         .reason = route.reason,
                         .outcome = outcome,
                         .queued = routed.value_or(arrived) - arrived,
                         .total = Clock::now() - arrived,
                         .prompt_tokens = usage.prompt_tokens,
                         .cached_tokens = usage.cached_tokens,
                         .output_tokens = usage.output_tokens,
                         .choices = choices};
  if (first_token) {
    served.first_token = Seconds(*first_token - arrived);
  }
  if (routed) {
    metrics.served(served);
  } else if (outcome == Outcome::failed) {
    metrics.refused(error_code);
  }
  spdlog::info("{}", log_line(*this, served));
}

}  // namespace headgate::gateway
