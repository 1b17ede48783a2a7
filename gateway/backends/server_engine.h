// Another program's server as an engine: vLLM, SGLang, llama.cpp, Ollama, NInfer, or anything that
// speaks OpenAI's API. A survey every few seconds finds what it offers and is its health check.
#pragma once

#include <unordered_set>

#include "config/config.h"
#include "gateway/backends/engine.h"
#include "gateway/backends/survey.h"
#include "gateway/backends/transfer.h"

namespace headgate::backends {

class ServerEngine final : public Engine {
 public:
  // `observer.changed` is also called when what a server offers changes while it is up.
  ServerEngine(const Executor& executor, config::Engine config, Observer observer);
  ServerEngine(const ServerEngine&) = delete;
  ServerEngine& operator=(const ServerEngine&) = delete;

  void stop() override { stop_(); }

  // The server itself keeps running, and keeps its model.
  void pause() override;
  void resume() override;
  bool released() const override { return paused_ && runs_.empty(); }

  const std::string& name() const override { return config_.name; }
  State state() const override { return paused_ ? State::down : state_; }
  const std::string& failure() const override;
  const protocol::Hello* hello() const override { return survey_ ? &survey_->hello : nullptr; }
  std::shared_ptr<const text::Codec> codec() const override { return nullptr; }
  std::optional<api::Error> obstacle(const api::Request& request) const override;

  // The output limit is clamped to the room that the prompt leaves. A prompt that proves too long
  // fails as `retryable`, for an engine with a larger context.
  Generation generate(const Job& job) override;

 private:
  class Run;

  Task<> supervise();
  Task<> watch();
  bool excuses(const http::ClientError& error) const;
  void report_release() const;
  void adopt(Survey survey);
  void go_down(const std::string& cause);

  Executor executor_;
  config::Engine config_;
  Observer observer_;
  Destination destination_;
  Surveyor surveyor_;
  State state_ = State::loading;
  bool paused_ = false;
  std::string failure_;
  std::optional<Survey> survey_;
  Clock::time_point up_since_;
  Clock::time_point survey_began_;
  int failures_ = 0;  // of requests, in a row
  std::unordered_set<Run*> runs_;
  Wakeup wakeup_;
  std::function<void()> stop_;
};

}  // namespace headgate::backends
