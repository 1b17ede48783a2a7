// An HTTP/1.1 client that hands over a response as it arrives.
//
// For https it verifies the certificate against the system's trust store, which SSL_CERT_FILE and
// SSL_CERT_DIR replace, and against the host's name. It follows no redirects.
//
//   Call call = co_await client.connect();
//   const ResponseHead response = co_await call.send(request, body);
//   for (auto piece = co_await call.read(); !piece.empty(); piece = co_await call.read()) ...
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "gateway/http/message.h"
#include "gateway/http/task.h"

namespace headgate::http {

// Names the server and the cause.
class ClientError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Timeouts {
  std::chrono::seconds connect{10};   // with the TLS handshake
  std::chrono::seconds silence{600};  // a long prefill sends nothing
};

// One request on its own connection, which closes when the Call is destroyed.
class Call {
 public:
  Call(Call&&) noexcept;
  Call& operator=(Call&&) noexcept;
  ~Call();

  // Adds Host and Content-Length. Returns once the response's head is in.
  Task<ResponseHead> send(const RequestHead& request, std::string_view body);

  // The next piece of the body; empty at its end. A body that is cut short throws.
  Task<std::string> read();

  // The rest of the body. Throws if it is longer than `limit`.
  Task<std::string> read_all(std::size_t limit);

 private:
  friend class Client;
  struct State;
  explicit Call(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

class Client {
 public:
  // `base_url` is such as https://api.example.com/v1. Throws ClientError if it is no such URL.
  // `authorities` is a PEM file to trust instead of the system's store.
  explicit Client(std::string_view base_url, Timeouts timeouts = {},
                  const std::optional<std::filesystem::path>& authorities = std::nullopt);

  // If this throws, nothing of a request has left the machine.
  Task<Call> connect() const;

 private:
  friend class Call;
  struct Origin;
  std::shared_ptr<Origin> origin_;
};

}  // namespace headgate::http
