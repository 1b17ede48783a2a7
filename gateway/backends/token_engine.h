// One of our own engines, here or on another box: the gateway's side of engines/protocol, spoken
// over any Link.
//
// When the link fails, its requests end with a retryable error that gives the cause, and their
// Transcripts can go on elsewhere. Each time that the engine comes up, its observer hears the whole
// state of the cache, and while it is not up, nothing.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "gateway/backends/engine.h"
#include "gateway/backends/engine_report.h"
#include "gateway/backends/link.h"

namespace headgate::backends {

class TokenEngine final : public Engine {
 public:
  // It counts as loading, but starts nothing until it is resumed.
  TokenEngine(std::unique_ptr<Link> link, Observer observer);

  void stop() override;

  const std::string& name() const override { return link_->name(); }
  State state() const override { return state_; }
  const std::string& failure() const override;
  const protocol::Hello* hello() const override { return hello_ ? &*hello_ : nullptr; }
  std::shared_ptr<const text::Codec> codec() const override { return codec_; }
  const protocol::Vitals* vitals() const override { return session_.report.vitals(); }
  protocol::Load load() const override { return session_.report.load(); }

  Generation generate(const Job& job) override;

  // A box hears of a pause just after `released`, so stopping there leaves its worker running.
  void pause() override;
  void resume() override;
  bool released() const override { return link_->released(); }

 private:
  struct Run;  // one request

  struct Choice {
    std::shared_ptr<Run> run;
    std::size_t index = 0;
  };

  // What ends with a connection.
  struct Session {
    bool open = false;     // it has said Hello
    bool leaving = false;  // it has said farewell
    bool has_vocabulary = false;
    EngineReport report;
    std::map<protocol::RequestId, Choice> choices;
  };

  void handle(protocol::Hello& hello);
  void handle(const protocol::Started& started);
  void handle(const protocol::Output& output);
  void handle(const protocol::Load& load);
  void handle(const protocol::CacheChange& change);
  void handle(const protocol::Failure& failure);
  void handle(const protocol::Vitals& vitals) { session_.report.apply(vitals); }

  void announce(const protocol::CacheChange& change) const;
  void come_up();
  void go_down();
  void lose_session();
  void release_if_drained();
  void cancel(protocol::RequestId first, protocol::RequestId end);
  api::Error down_error(const std::string& cause) const;

  std::unique_ptr<Link> link_;
  Observer observer_;
  State state_ = State::loading;
  bool paused_ = true;
  std::optional<protocol::Hello> hello_;
  std::shared_ptr<const text::Codec> codec_;
  Session session_;
  protocol::RequestId next_id_ = 1;
};

}  // namespace headgate::backends
