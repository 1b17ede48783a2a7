#include "policy/egress.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "gateway/api/document.h"
#include "policy/ledger.h"
#include "policy/screen.h"

namespace headgate::policy {
namespace {

// The provider's tokenizer is unknown, but no token is shorter than a byte. This many more cover
// what its template adds: a default system prompt, and instructions for tools.
constexpr std::int64_t template_tokens = 1024;
// A short URL can name a large image, which some models bill at nearly this.
constexpr std::int64_t image_tokens = 50'000;
// The last of a budget buys no answer that is cut shorter than this.
constexpr std::int64_t shortest_lowered_limit = 1024;

Money to_money(double units) {
  constexpr double most = 2e9;  // above any budget, and far from overflow
  return std::llround(std::min(units, most) * money_per_unit);
}

Money cost(const Usage& usage, const config::Price& price) {
  const auto at = [](std::int64_t tokens, double per_million) {
    return static_cast<double>(tokens) * per_million / 1e6;
  };
  return to_money(
      at(usage.prompt_tokens - usage.cached_tokens, price.input) +
      at(usage.cached_tokens, price.cached_input) +
      at(usage.cache_write_tokens, std::max(price.cache_write_or_default() - price.input, 0.0)) +
      at(usage.output_tokens, price.output));
}

// Those that a budget sets on a request of that class.
void add_limits(std::vector<Limit>& limits, const config::Budget& budget,
                std::optional<std::string_view> key, std::optional<double> agents_share) {
  for (const auto& [amount, period] : {std::pair(budget.daily, Limit::Period::day),
                                       std::pair(budget.monthly, Limit::Period::month)}) {
    if (amount) {
      limits.push_back({to_money(*amount), period, key});
    }
    if (amount && agents_share) {
      limits.push_back({to_money(*amount * *agents_share), period, key, true});
    }
  }
}

}  // namespace

std::string_view to_string(Hold hold) {
  constexpr std::array names{"removed",    "key",          "header", "credential", "pattern",
                             "unscreened", "conversation", "budget", "ledger"};
  return names.at(static_cast<std::size_t>(hold));
}

Permit::Permit(std::shared_ptr<Ledger> ledger, std::int64_t entry, config::Price price,
               std::int32_t max_tokens)
    : ledger_(std::move(ledger)), entry_(entry), price_(price), max_tokens_(max_tokens) {}

void Permit::settle(const Usage& usage) noexcept {
  const auto ledger = std::exchange(ledger_, nullptr);
  if (!ledger || std::min({usage.prompt_tokens, usage.cached_tokens, usage.output_tokens,
                           usage.cache_write_tokens}) < 0) {
    return;
  }
  Usage counted = usage;
  counted.cached_tokens = std::min(usage.cached_tokens, usage.prompt_tokens);
  try {
    ledger->settle(entry_, counted, cost(counted, price_));
  } catch (const std::exception& error) {
    spdlog::error("{}; a request stays charged at its most", error.what());
  }
}

void Egress::configure(const config::Config& config) {
  auto screen = std::make_shared<const Screen>(config);
  config::Config copy = config;
  const std::scoped_lock lock(mutex_);
  if (!config.cloud.empty()) {
    ledger_ = std::make_shared<Ledger>(config.state_dir / "ledger.sqlite");
  }
  screen_ = std::move(screen);
  config_ = std::move(copy);
}

// Null if its key is gone, or if the gateway has keys now and had none when it called.
const Caller* Egress::present_rights(const Caller& caller) const {
  if (config_.keys.empty() && caller.name.empty()) {
    return &caller;
  }
  const auto key = std::ranges::find(config_.keys, caller.name, &config::Key::name);
  return key != config_.keys.end() ? &*key : nullptr;
}

template <typename Body>
std::optional<Hold> Egress::privacy_hold(const Turn& turn, const Body& body, WallTime now) {
  std::optional<Hold> hold =
      turn.never ? Hold::header : screen_->inspect(body, cache_salt(turn.caller));
  bool follows_kept = false;
  try {
    follows_kept = std::ranges::any_of(turn.follows, [&](Mark mark) {
      return unsaved_.contains(mark) || ledger_->is_kept(mark, now);
    });
  } catch (const std::runtime_error&) {
    hold = hold.value_or(Hold::ledger);
  }
  if (hold || follows_kept) {
    hold = hold.value_or(Hold::conversation);
    unsaved_.insert(turn.marks.begin(), turn.marks.end());
  }
  try {
    for (; !unsaved_.empty(); unsaved_.erase(unsaved_.begin())) {
      ledger_->keep(*unsaved_.begin(), now);
    }
  } catch (const std::runtime_error& error) {
    spdlog::error("{}; nothing goes to a cloud", error.what());
    return hold.value_or(Hold::ledger);
  }
  return hold;
}

void Egress::note(const Turn& turn, const api::Document& body, WallTime now) {
  const std::scoped_lock lock(mutex_);
  if (ledger_) {
    privacy_hold(turn, body, now);
  }
}

std::variant<Permit, Hold> Egress::decide(const Outbound& request, const config::Cloud& cloud,
                                          WallTime now) {
  const std::scoped_lock lock(mutex_);
  const auto present = std::ranges::find_if(config_.cloud, [&](const config::Cloud& other) {
    return std::tie(other.name, other.endpoint, other.upstream_model) ==
           std::tie(cloud.name, cloud.endpoint, cloud.upstream_model);
  });
  if (present == config_.cloud.end()) {
    return Hold::removed;
  }
  const Caller* caller = present_rights(request.turn.caller);
  if (caller == nullptr || !caller->cloud) {
    return Hold::key;
  }
  if (const auto hold = privacy_hold(request.turn, request.body, now)) {
    return *hold;
  }
  try {
    return reserve(request, *caller, *present, now);
  } catch (const std::runtime_error& error) {
    spdlog::error("{}; nothing goes to a cloud", error.what());
    return Hold::ledger;
  }
}

std::variant<Permit, Hold> Egress::reserve(const Outbound& request, const Caller& caller,
                                           const config::Cloud& cloud, WallTime now) {
  const auto share = request.agent ? std::optional(1 - config_.policy.chat_share) : std::nullopt;
  std::vector<Limit> limits;
  add_limits(limits, config_.policy.budget, std::nullopt, share);
  add_limits(limits, caller.budget, caller.name, share);

  const std::int64_t input =
      std::ssize(request.body) + template_tokens + request.images * image_tokens;
  const bool may_write = cloud.price.cache_write.has_value() || request.asks_for_cache;
  const auto most_at = [&](std::int64_t limit) {
    return cost({.prompt_tokens = input,
                 .output_tokens = limit * std::max(request.choices, 1),
                 .cache_write_tokens = may_write ? input : 0},
                cloud.price);
  };
  std::int64_t limit =
      std::clamp<std::int64_t>(request.max_tokens.value_or(cloud.max_output), 1, cloud.max_output);
  const auto price = [&](Money left) {
    while (most_at(limit) > left && limit > shortest_lowered_limit) {
      limit = std::max(limit / 2, shortest_lowered_limit);
    }
    return most_at(limit);
  };
  const auto entry = ledger_->reserve(now, {cloud.name, caller.name, request.agent}, limits, price);
  if (!entry) {
    return Hold::budget;
  }
  return Permit(ledger_, *entry, cloud.price, static_cast<std::int32_t>(limit));
}

std::optional<Spend> Egress::spent(WallTime now) {
  const std::scoped_lock lock(mutex_);
  const auto in = [&](Limit::Period period) {
    return static_cast<double>(ledger_->spent(now, period)) / money_per_unit;
  };
  try {
    return ledger_ ? std::optional(Spend{in(Limit::Period::day), in(Limit::Period::month)})
                   : std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace headgate::policy
