// An engine for faults that a real one cannot be made to show. The prompt's first letter picks one;
// any other prompt is answered with the sampling and limit that arrived, as text.
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "engines/protocol/worker.h"
#include "tests/gateway/backends/byte_tokens.h"

namespace headgate::protocol {
namespace {

class Scripted : public Engine {
 public:
  Hello hello() const override {
    return {.context = 100,
            .vocabulary = backends::end_of_turn + 1,
            .default_sampling = {.top_k = 20},
            .text = backends::byte_tokens()};
  }

  void receive(GatewayMessage message) override {
    if (auto* generate = std::get_if<Generate>(&message)) {
      waiting_.push_back(std::move(*generate));
    } else {
      ++cancelled_;
    }
  }

  bool busy() const override { return !waiting_.empty(); }

  std::vector<EngineMessage> step() override {
    std::vector<EngineMessage> messages;
    for (const Generate& request : std::exchange(waiting_, {})) {
      messages.emplace_back(Started{request.id, 1});
      messages.push_back(answer(request));
    }
    return messages;
  }

 private:
  EngineMessage answer(const Generate& request) const {
    switch (request.prompt.front()) {
      case 'T':
        throw std::runtime_error("the card fell off the bus");
      case 'X':
        _exit(3);
      case 'H':
        pause();
        break;
      case 'R':
        return Failure{request.id, "no room"};
      case 'E':  // endless
        return Output{request.id, {'a', 'b'}};
      default:
        break;
    }
    const std::string text = "top_k=" + std::to_string(request.sampling.top_k) +
                             " max_tokens=" + std::to_string(request.max_tokens) +
                             " cancelled=" + std::to_string(cancelled_);
    return Output{request.id, {text.begin(), text.end()}, {}, Finish::length};
  }

  std::vector<Generate> waiting_;
  int cancelled_ = 0;
};

}  // namespace
}  // namespace headgate::protocol

int main(int /*argc*/, char** argv) try {
  using namespace headgate::protocol;
  serve_engine(argv[1], [] { return std::make_unique<Scripted>(); });
} catch (const std::exception&) {
  return EXIT_FAILURE;
}
