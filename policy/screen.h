// Reads all that a request would send, for credentials and for the user's keep_local patterns. It
// takes time linear in the request, and holds back whatever it could not read to the end.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.h"
#include "config/pattern.h"
#include "policy/egress.h"

namespace headgate::policy {

// Immutable, so any thread may use it.
class Screen {
 public:
  explicit Screen(const config::Config& config);

  // `credential`, `pattern` or `unscreened`; none if the JSON `body` may leave.
  std::optional<Hold> inspect(std::string_view body) const;

 private:
  struct Rule {
    config::Pattern pattern;
    Hold hold;
  };

  std::vector<std::string> own_keys_;
  std::vector<Rule> rules_;
};

}  // namespace headgate::policy
