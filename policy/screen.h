// Reads all that a request would send, for credentials and for the user's keep_local patterns. It
// takes time linear in the request, and holds back whatever it could not read to the end.
//
// A turn repeats the texts of the one before, and an overflow those that the client sent. So a text
// in which nothing was found is remembered, by a hash, and is not searched again under the
// same cache salt.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.h"
#include "config/pattern.h"
#include "policy/egress.h"

namespace headgate::policy {

// The expressions that find credentials. Each takes linear time.
std::vector<std::string> credential_patterns();

// Any thread may use it.
class Screen {
 public:
  explicit Screen(const config::Config& config);

  // `credential`, `pattern` or `unscreened`; none if `body`, which is JSON, may leave.
  std::optional<Hold> inspect(const api::Document& body, std::uint64_t cache_salt = 0) const;
  std::optional<Hold> inspect(std::string_view body, std::uint64_t cache_salt = 0) const;

 private:
  class Reading;

  struct Rule {
    config::Pattern pattern;
    Hold hold;
  };

  std::optional<Hold> search(std::span<const std::string_view> texts) const;

  std::vector<std::string> own_keys_;
  std::vector<Rule> rules_;
  std::uint64_t seed_;
  // Half of a text's hash of 128 bits, in the place that the other half names.
  mutable std::vector<std::atomic<std::uint64_t>> clean_;
};

}  // namespace headgate::policy
