// Finds a running gateway and calls it. Calls block, and an error says what to do.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/presence.h"

namespace headgate::cli {

// With none of these, it is the one gateway that runs here, or else the default address.
struct Whereabouts {
  std::optional<std::string> url;
  std::optional<std::string> file;  // the configuration that it was started with
  std::optional<std::string> key_env;
  std::optional<std::string> ca_file;
};

// The key for this run of the user's gateway at exactly that address; empty if none is there.
std::string key_of_own_gateway(const std::string& url);

class GatewayClient {
 public:
  explicit GatewayClient(const Whereabouts& where);

  const std::string& url() const { return gateway_.url; }

  // The body of a 200. No redirect is followed.
  std::string get(const std::string& path) const { return call(path, nullptr); }
  std::string post(const std::string& path, const std::string& body) const {
    return call(path, body.c_str());
  }

 private:
  std::string call(const std::string& path, const char* body) const;
  [[noreturn]] void refuse(long status, std::string body) const;

  Presence gateway_;
  std::shared_ptr<void> curl_;
};

}  // namespace headgate::cli
