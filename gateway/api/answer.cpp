#include "gateway/api/answer.h"

#include <algorithm>

namespace headgate::api {
namespace {

void join(Choice& choice, const Text& piece) {
  switch (piece.channel) {
    case Channel::content:
      choice.content += piece.text;
      break;
    case Channel::reasoning:
      choice.reasoning += piece.text;
      break;
    case Channel::refusal:
      choice.refusal += piece.text;
      break;
  }
  choice.logprobs.insert(choice.logprobs.end(), piece.logprobs.begin(), piece.logprobs.end());
}

void join(Choice& choice, const CallPiece& piece) {
  choice.calls.resize(std::max(choice.calls.size(), piece.call + 1));
  ToolCall& call = choice.calls[piece.call];
  call.id += piece.id;
  call.name += piece.name;
  call.arguments += piece.arguments;
}

void join(Choice& choice, const Finished& finished) {
  choice.finish = finished.reason;
}

}  // namespace

void Answer::add(const Event& event) {
  choices.resize(std::max(choices.size(), event.choice + 1));
  std::visit([&](const auto& piece) { join(choices[event.choice], piece); }, event.content);
}

}  // namespace headgate::api
