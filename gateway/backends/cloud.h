// An OpenAI-compatible provider. It sees only its own key and the body that it is given; whether a
// request may go there is decided before it gets here.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "gateway/backends/generation.h"
#include "gateway/http/client.h"

namespace headgate::backends {

struct CloudJob {
  std::string path;
  std::string body;
  std::int32_t choices = 1;
  std::int32_t max_tokens = 0;                // of each choice, as the body says
  std::optional<std::int64_t> prompt_tokens;  // by a local tokenizer, if one has loaded
};

class Cloud {
 public:
  Cloud(std::string name, const std::string& url, std::string key,
        const std::optional<std::filesystem::path>& authorities);

  // The usage is what the provider may bill: nothing if it was never reached or refused the
  // request, else its own count, or an estimate without one.
  //
  // A failure with a status below 500 is the provider's verdict on the request itself. Any other
  // is the provider's own, and the request may do better elsewhere.
  Generation generate(const Executor& executor, CloudJob job) const;

 private:
  class Transfer;

  std::string name_;
  std::string key_;
  http::Client client_;
};

}  // namespace headgate::backends
