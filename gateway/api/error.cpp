#include "gateway/api/error.h"

#include <fmt/core.h>

namespace headgate::api {

Error context_overflow(std::int64_t prompt_tokens, std::int64_t context) {
  Error error(400, "context_length_exceeded",
              fmt::format("this model's maximum context length is {} tokens, prompt and output "
                          "together, but the prompt has at least {} tokens",
                          context, prompt_tokens));
  error.overflow = {prompt_tokens, context};
  return error;
}

std::string_view error_type(int status, std::string_view server_fault) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 429:
      return "rate_limit_error";
    default:
      return status >= 500 ? server_fault : "invalid_request_error";
  }
}

}  // namespace headgate::api
