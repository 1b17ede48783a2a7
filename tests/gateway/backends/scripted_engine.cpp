// An engine for faults that a real one cannot be made to show. The prompt's first letter picks one;
// any other prompt is answered with the sampling and limit that arrived, as text.
//
// "S", a count and a text recites that text, a byte a step, with "?" for the last bit of the seed.
// Unless the request is resumed, the engine exits after `count` bytes.
//
// With "stuck" before its socket, it answers nothing, and has new vitals at each look.
#include <fmt/core.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "engines/protocol/worker.h"
#include "tests/gateway/backends/byte_tokens.h"

namespace headgate::protocol {
namespace {

constexpr int script_begin = 2;

class Scripted : public Engine {
 public:
  Hello hello() const override {
    return {.context = 400,
            .vocabulary = backends::end_of_turn + 1,
            .default_sampling = {.top_k = 20},
            .text = backends::byte_tokens()};
  }

  void receive(GatewayMessage message) override {
    if (auto* generate = std::get_if<Generate>(&message)) {
      waiting_.push_back(std::move(*generate));
    } else if (const auto* cancel = std::get_if<Cancel>(&message)) {
      std::erase_if(reciting_, [&](const Recital& one) { return one.request.id == cancel->id; });
      ++cancelled_;
    } else {
      vocabularies_.push_back(std::get<Vocabulary>(message));
    }
  }

  bool busy() const override { return !waiting_.empty() || !reciting_.empty(); }

  std::vector<EngineMessage> step() override {
    std::vector<EngineMessage> messages;
    for (const Generate& request : std::exchange(waiting_, {})) {
      messages.emplace_back(Started{request.id, 1 + request.resumed});
      if (request.prompt.front() == 'S') {
        reciting_.push_back({request, request.resumed});
      } else {
        answer(request, messages);
      }
    }
    std::erase_if(reciting_, [&](Recital& recital) {
      const Output output = recital.next();
      messages.emplace_back(output);
      return output.finish.has_value();
    });
    return messages;
  }

 private:
  struct Recital {
    Generate request;
    int said = 0;

    Token letter(int index) const {
      const Token token = request.prompt[script_begin + index];
      return token == '?' ? '0' + static_cast<Token>(request.sampling.seed % 2) : token;
    }

    Output next() {
      const auto length = std::ssize(request.prompt) - request.resumed - script_begin;
      if (request.resumed == 0 && said == request.prompt[1]) {
        _exit(4);
      }
      for (int index = 0; index < request.resumed; ++index) {
        if (request.prompt[script_begin + length + index] != letter(index)) {
          throw std::runtime_error("the resumed tokens are not those that were drawn");
        }
      }
      if (said == length) {
        return {request.id, {backends::end_of_turn}, {}, Finish::stop};
      }
      const Token token = letter(said++);
      const bool full = said == request.max_tokens;
      return {request.id, {token}, {}, full ? std::optional(Finish::length) : std::nullopt};
    }
  };

  void answer(const Generate& request, std::vector<EngineMessage>& messages) const {
    std::string text = fmt::format("top_k={} max_tokens={} cancelled={}", request.sampling.top_k,
                                   request.max_tokens, cancelled_);
    switch (request.prompt.front()) {
      case 'T':
        throw std::runtime_error("the card fell off the bus");
      case 'X':
        _exit(3);
      case 'H':
        pause();
        break;
      case 'R':
        messages.emplace_back(Failure{request.id, "no room"});
        return;
      case 'E':  // endless
        messages.emplace_back(Output{request.id, {'a', 'b'}});
        return;
      case 'C':  // caches the block of the next letter, in place of that of the third
        messages.emplace_back(replacement(request.prompt[2], request.prompt[1]));
        messages.emplace_back(Load{.waiting = request.prompt[1]});
        break;
      case 'P':
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        text = std::to_string(getpid());
        break;
      case 'V':
        text = describe_constraints(request);
        break;
      default:
        break;
    }
    messages.emplace_back(Output{request.id, {text.begin(), text.end()}, {}, Finish::length});
  }

  static CacheChange replacement(BlockHash old, BlockHash fresh) {
    return {{old}, {fresh}, {{old, 64}}, {{fresh, 64}}};
  }

  std::string describe_constraints(const Generate& request) const {
    std::string text = fmt::format("grammar={} budget={}", request.grammar,
                                   request.thinking.value_or(Thinking()).budget.value_or(0));
    for (const Vocabulary& vocabulary : vocabularies_) {
      text += fmt::format(" ['{}' '{}']", vocabulary.tokens.at('a'),
                          vocabulary.tokens.at(backends::end_of_turn));
    }
    return text;
  }

  std::vector<Generate> waiting_;
  std::vector<Recital> reciting_;
  std::vector<Vocabulary> vocabularies_;
  int cancelled_ = 0;
};

class Stuck final : public Scripted {
 public:
  void receive(GatewayMessage /*message*/) override {}
  std::optional<Vitals> vitals() const override { return Vitals{.preemptions = ++looks_}; }

 private:
  mutable std::int64_t looks_ = 0;
};

}  // namespace
}  // namespace headgate::protocol

int main(int argc, char** argv) try {
  using namespace headgate::protocol;
  const bool stuck = argv[1] == std::string_view("stuck");
  serve_engine(argv[argc - 1], [stuck]() -> std::unique_ptr<Engine> {
    return stuck ? std::make_unique<Stuck>() : std::make_unique<Scripted>();
  });
} catch (const std::exception&) {
  return EXIT_FAILURE;
}
