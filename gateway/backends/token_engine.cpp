#include "gateway/backends/token_engine.h"

#include <fmt/core.h>

#include "gateway/backends/transcript.h"

namespace headgate::backends {
namespace {

const std::string leaving = "its box is shutting down";

protocol::Vocabulary vocabulary_of(const text::Codec& codec, std::int32_t size) {
  protocol::Vocabulary vocabulary;
  for (Token token = 0; token < std::min(size, codec.vocabulary_size()); ++token) {
    vocabulary.tokens.emplace_back(codec.is_special(token) ? "" : codec.token_bytes(token));
  }
  return vocabulary;
}

}  // namespace

struct TokenEngine::Run : Feed {
  Run(const Executor& executor, Transcript& transcript) : Feed(executor), transcript(transcript) {}

  Transcript& transcript;
  protocol::RequestId first = 0;  // its choices have the ids from here to `past_last`
  protocol::RequestId past_last = 0;
};

TokenEngine::TokenEngine(std::unique_ptr<Link> link, Observer observer)
    : link_(std::move(link)), observer_(std::move(observer)) {
  link_->set_paused(true);
  const auto heard = [this](std::span<protocol::EngineMessage> messages) {
    for (protocol::EngineMessage& message : messages) {
      std::visit([this](auto& kind) { this->handle(kind); }, message);
    }
    release_if_drained();
  };
  link_->start({.heard = heard,
                .lost = [this] { lose_session(); },
                .replaced = observer_.restarted,
                .busy = [this] { return !session_.choices.empty(); },
                .released = observer_.released});
}

// It lives as long as the gateway, and a tokenizer with its cache is large.
void TokenEngine::stop() {
  link_->stop();
  if (paused_) {
    codec_.reset();
  }
}

const std::string& TokenEngine::failure() const {
  static const std::string paused = "it is paused";
  static const std::string loading = "it is loading";
  if (paused_ || state_ == State::loading) {
    return paused_ ? paused : loading;
  }
  return session_.leaving ? leaving : link_->failure();
}

Generation TokenEngine::generate(const Job& job) {
  if (state_ != State::up) {
    throw down_error(failure());
  }
  Transcript& transcript = *job.transcript;
  if (!transcript.can_continue_on(*this)) {  // it may have restarted since it was chosen
    throw down_error("it has another tokenizer than the request, or too little context");
  }
  std::vector<Transcript::Assignment> assignments = transcript.assign(job, *hello_);
  const Prepared& prepared = transcript.prepared();
  std::vector<protocol::GatewayMessage> messages;
  if ((!prepared.grammar.empty() || prepared.thinking) &&
      !std::exchange(session_.has_vocabulary, true)) {
    messages.emplace_back(vocabulary_of(*codec_, hello_->vocabulary));
  }
  const auto run = std::make_shared<Run>(link_->executor(), transcript);
  run->count(transcript.usage());
  run->first = next_id_;
  for (auto& [index, generate] : assignments) {
    generate.id = next_id_++;
    session_.choices.emplace(generate.id, Choice{run, index});
    messages.emplace_back(std::move(generate));
  }
  run->past_last = next_id_;
  link_->send(messages);
  return {run, [this, first = run->first, end = run->past_last] {
            cancel(first, end);
            release_if_drained();
          }};
}

void TokenEngine::handle(protocol::Hello& hello) {
  if (session_.open) {
    throw std::runtime_error("it broke the protocol with a second Hello");
  }
  codec_ = observer_.make_codec(std::exchange(hello.text, {}));
  hello_ = std::move(hello);
  session_.open = true;
  if (!paused_) {
    come_up();
  }
}

// A message about a choice that we do not know crossed with its Cancel.
void TokenEngine::handle(const protocol::Started& started) {
  if (const auto found = session_.choices.find(started.id); found != session_.choices.end()) {
    const auto& [run, index] = found->second;
    run->transcript.start(index, started);
    run->start(run->transcript.usage());
  }
}

void TokenEngine::handle(const protocol::Output& output) {
  const auto found = session_.choices.find(output.id);
  if (found == session_.choices.end()) {
    return;
  }
  const auto [run, index] = found->second;
  Transcript& transcript = run->transcript;
  for (api::Event& event : transcript.push(index, output)) {
    run->emit(std::move(event));
  }
  run->count(transcript.usage());
  if (output.finish) {
    session_.choices.erase(found);
  } else if (transcript.finished(index)) {  // at a stop string, say, which the engine does not know
    cancel(output.id, output.id + 1);
  }
  if (transcript.finished()) {
    run->end();
  }
}

void TokenEngine::handle(const protocol::Load& load) {
  session_.report.apply(load);
  if (state_ == State::up) {
    observer_.load_changed(load);
  }
}

void TokenEngine::handle(const protocol::CacheChange& change) {
  session_.report.apply(change);
  announce(change);
}

void TokenEngine::announce(const protocol::CacheChange& change) const {
  if (state_ == State::up && change != protocol::CacheChange{}) {
    observer_.cache_changed(change);
  }
}

void TokenEngine::handle(const protocol::Failure& failure) {
  if (*failure.id == farewell) {
    session_.leaving = true;
    go_down();
  } else if (const auto choice = session_.choices.extract(*failure.id)) {
    // The fault lies in the request, so another engine would refuse it too.
    Run& run = *choice.mapped().run;
    cancel(run.first, run.past_last);
    run.fail({500, "engine_error",
              fmt::format("the engine {} could not serve the request: {}", name(),
                          valid_text(failure.message))});
  }
}

void TokenEngine::cancel(protocol::RequestId first, protocol::RequestId end) {
  std::vector<protocol::GatewayMessage> messages;
  for (protocol::RequestId id = first; id < end; ++id) {
    if (session_.choices.erase(id) > 0) {
      messages.emplace_back(protocol::Cancel{id});
    }
  }
  link_->send(messages);
}

void TokenEngine::come_up() {
  state_ = State::up;
  observer_.changed();
  announce(session_.report.cache());
  if (session_.report.load() != protocol::Load{}) {
    observer_.load_changed(session_.report.load());
  }
}

void TokenEngine::go_down() {
  if (std::exchange(state_, State::down) != State::down) {
    observer_.changed();
  }
}

void TokenEngine::lose_session() {
  const Session lost = std::exchange(session_, {});
  for (const auto& [id, choice] : lost.choices) {
    choice.run->fail(down_error(link_->failure()));
  }
  go_down();
  release_if_drained();
}

api::Error TokenEngine::down_error(const std::string& cause) const {
  api::Error error(503, "engine_failed", fmt::format("the engine {} failed: {}", name(), cause));
  error.retryable = true;
  return error;
}

void TokenEngine::pause() {
  paused_ = true;
  go_down();
  release_if_drained();
}

void TokenEngine::release_if_drained() {
  if (!session_.choices.empty()) {
    return;
  }
  if (paused_) {
    session_ = {};
    link_->set_paused(true);
  } else if (session_.leaving) {
    link_->fail(leaving);
  }
}

void TokenEngine::resume() {
  if (!std::exchange(paused_, false) || session_.leaving) {
    return;
  }
  if (session_.open) {  // it was still draining
    come_up();
  } else {
    link_->set_paused(false);
    if (std::exchange(state_, State::loading) != State::loading) {
      observer_.changed();
    }
  }
}

}  // namespace headgate::backends
