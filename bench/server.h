// An OpenAI-compatible server under test. It sends streamed completions and records when each part
// of an answer came, without keeping more of its text than the first chunk. Calls block.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gateway/http/message.h"

namespace headgate::http {
class Client;
}

namespace headgate::bench {

using Time = std::chrono::steady_clock::time_point;

struct Target {
  std::string url;    // /v1 is added to one without a path
  std::string model;  // empty for the first that the server lists
  http::Headers headers;
};

struct Stream {
  Time sent;
  Time first;     // the first chunk with text, or else the finish reason
  Time finished;  // the finish reason
  std::string first_text;
  std::int64_t text_chunks = 0;
  // The server's own counts.
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t output_tokens = 0;
};

// Any failure is a std::runtime_error that names the URL.
class Server {
 public:
  explicit Server(Target target);

  const Target& target() const { return target_; }

  // Sends all the prompts at once, greedy and with ignore_eos.
  std::vector<Stream> complete(std::span<const std::string> prompts, int max_tokens) const;

  std::int64_t count_tokens(const std::string& prompt) const;

 private:
  Target target_;
  std::shared_ptr<const http::Client> client_;
};

}  // namespace headgate::bench
