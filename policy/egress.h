// What may leave the house, and what it may cost. Egress::decide is the only source of a Permit,
// and nothing goes to a cloud without one. docs/policy.md states the rules.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string_view>
#include <variant>
#include <vector>

#include "config/config.h"
#include "policy/access.h"

namespace headgate::api {
class Document;
}

namespace headgate::policy {

class Ledger;
class Screen;

using WallTime = std::chrono::system_clock::time_point;

// Names a conversation of one caller. It is too short to hold any of it.
using Mark = std::uint32_t;

// Any request.
struct Turn {
  Caller caller;
  bool never = false;         // it has x-headgate-cloud
  std::vector<Mark> marks;    // that its later turns will have
  std::vector<Mark> follows;  // that it shares with its earlier turns, if it has any
};

// One that would go to a cloud.
struct Outbound {
  Turn turn;
  std::string_view body;  // the JSON that would be sent, but for the output limit
  bool agent = false;
  std::optional<std::int64_t> max_tokens;  // the client's own limit
  std::int32_t choices = 1;
  std::int64_t images = 0;
  bool asks_for_cache = false;
};

struct Usage {
  std::int64_t prompt_tokens = 0;  // the cached ones included
  std::int64_t cached_tokens = 0;
  std::int64_t output_tokens = 0;
  std::int64_t cache_write_tokens = 0;  // of the uncached ones
};

// Leave to send one request once. The most that it can cost is already on disk, and stays charged
// unless settle() replaces it.
class Permit {
 public:
  Permit(Permit&&) = default;
  Permit& operator=(Permit&&) = default;

  // The output limit, for each choice, that the request must carry.
  std::int32_t max_tokens() const { return max_tokens_; }

  // Charges what was used instead: the provider's count, an estimate for an answer cut short, or
  // Usage{} if the provider refused or was never reached. Only the first call counts.
  void settle(const Usage& usage) noexcept;

 private:
  friend class Egress;
  Permit(std::shared_ptr<Ledger> ledger, std::int64_t entry, config::Price price,
         std::int32_t max_tokens);

  std::shared_ptr<Ledger> ledger_;
  std::int64_t entry_;
  config::Price price_;
  std::int32_t max_tokens_;
};

// Why a request stays local.
enum class Hold : std::uint8_t {
  removed,
  key,
  header,
  credential,
  pattern,
  unscreened,
  conversation,
  budget,
  ledger
};

std::string_view to_string(Hold hold);  // the enumerator's name

struct Spend {
  double today = 0;  // charged and reserved, in the budget's unit
  double this_month = 0;
};

// Any thread may use it. Its calls and Permit::settle wait for the disk: keep them off the event
// loop.
class Egress {
 public:
  // Both open the ledger in state_dir if there is a cloud. If that throws, nothing has changed.
  explicit Egress(const config::Config& config) { configure(config); }
  void configure(const config::Config& config);

  // Hears of every turn, wherever it is served, so that the later turns of one that may not leave
  // stay too, even if they no longer show why.
  void note(const Turn& turn, const api::Document& body, WallTime now);

  // Ask anew for each attempt and each cloud. The latest configuration decides, not the one under
  // which the request arrived.
  std::variant<Permit, Hold> decide(const Outbound& request, const config::Cloud& cloud,
                                    WallTime now);

  // None without a cloud, or if the ledger cannot be read.
  std::optional<Spend> spent(WallTime now);

 private:
  const Caller* present_rights(const Caller& caller) const;
  template <typename Body>
  std::optional<Hold> privacy_hold(const Turn& turn, const Body& body, WallTime now);
  std::variant<Permit, Hold> reserve(const Outbound& request, const Caller& caller,
                                     const config::Cloud& cloud, WallTime now);

  std::mutex mutex_;
  config::Config config_;
  std::shared_ptr<const Screen> screen_;
  std::shared_ptr<Ledger> ledger_;
  std::set<Mark> unsaved_;  // until the ledger has them, nothing leaves
};

}  // namespace headgate::policy
