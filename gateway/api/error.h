// A request's failure, in no API's shape yet.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace headgate::api {

// In tokens. 0 is unknown.
struct Overflow {
  std::int64_t prompt = 0;
  std::int64_t context = 0;
};

// The message is for the client and may quote its text, so only `code` goes to logs and metrics.
struct Error : std::runtime_error {
  Error(int status, std::string code, const std::string& message, std::string param = {})
      : runtime_error(message), status(status), code(std::move(code)), param(std::move(param)) {}

  int status;
  std::string code;
  std::string param;  // the field at fault, such as messages[2].content
  std::optional<std::chrono::seconds> retry_after;
  // The fault is the back end's own, so another may serve the request.
  bool retryable = false;
  bool relayed = false;  // from another server, whose code is no safer to log than its message
  std::optional<Overflow> overflow;  // each API words this as its clients need, to compact
};

// The prompt leaves no room for output. `prompt_tokens` may be a lower bound.
Error context_overflow(std::int64_t prompt_tokens, std::int64_t context);

// The `type` on which OpenAI and Anthropic agree. Each has its own word for a server's fault.
std::string_view error_type(int status, std::string_view server_fault);

}  // namespace headgate::api
