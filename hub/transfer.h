// HTTP GET on libcurl, which brings TLS, redirects and the proxy variables; and the rule for
// trying again. The token goes to the endpoint's own scheme, host and port only.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "hub/hub.h"
#include "hub/settings.h"

namespace headgate::hub {

// A failure that another attempt may not meet.
struct Transient : Error {
  explicit Transient(const std::string& message, std::chrono::seconds wait = {})
      : Error(message), retry_after(wait) {}
  std::chrono::seconds retry_after;
};

// Runs `attempt` until it does not throw Transient, with growing pauses. It gives up after a few
// failures in a row in which `reached`, if given, did not rise to a new high.
void with_retries(const std::function<void()>& attempt,
                  const std::function<std::uint64_t()>& reached = {});

class Transfer {
 public:
  // Gets each piece of the body with its place in the file. The first is at 0, whatever was asked
  // for, if the server does not serve ranges.
  using Sink = std::function<void(std::uint64_t offset, std::string_view piece)>;

  explicit Transfer(Connection connection);

  // `target` is a path and query under the endpoint. Returns the Link header, if there is one.
  std::string get(const std::string& target, std::uint64_t from, const Sink& sink);

 private:
  std::string header(const char* name) const;
  [[noreturn]] void fail_with_status(const std::string& target, long status) const;

  Connection connection_;
  std::shared_ptr<void> curl_;
};

}  // namespace headgate::hub
