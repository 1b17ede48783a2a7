// A request at work on a back end. Every kind of back end hands out the same Generation, so the
// gateway relays an engine's answer and a cloud's with the same code.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "gateway/api/error.h"
#include "gateway/api/event.h"
#include "gateway/http/task.h"

namespace headgate::backends {

// The back end's side. The gateway takes its events at once, however slowly the client reads.
class Feed {
 public:
  explicit Feed(const Executor& executor) : changed_(executor) {}
  virtual ~Feed() = default;

  void emit(api::Event event);
  void start(const api::Usage& usage);  // the prompt is accepted
  void count(const api::Usage& usage);
  void end();
  void fail(api::Error error);

  const api::Usage& usage() const { return usage_; }

  // What has been used if the work stops now.
  virtual api::Usage final_usage() const { return usage_; }

 private:
  friend class Generation;

  void announce();

  std::vector<api::Event> events_;
  api::Usage usage_;
  std::optional<api::Error> failure_;
  bool started_ = false;
  bool ended_ = false;
  bool news_ = false;
  Wakeup changed_;
};

// The gateway's side. Destroying it stops the work.
class Generation {
 public:
  Generation(std::shared_ptr<Feed> feed, std::function<void()> cancel)
      : feed_(std::move(feed)), cancel_(std::move(cancel)) {}
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  ~Generation();

  // The events since the last call. Returns at any progress, which may bring none, or at the
  // deadline. Throws the back end's api::Error once the events before it have been taken.
  Task<std::vector<api::Event>> next(Clock::time_point deadline);

  // Whether the answer is whole and every event has been taken.
  bool done() const { return feed_->ended_ && feed_->events_.empty(); }

  bool started() const { return feed_->started_; }

  // What has been used so far.
  const api::Usage& usage() const { return feed_->usage_; }

  // Leaves the final usage in `total` when the generation is destroyed, however it ends.
  void count_into(api::Usage& total) { total_ = &total; }

 private:
  std::shared_ptr<Feed> feed_;
  std::function<void()> cancel_;
  api::Usage* total_ = nullptr;
};

}  // namespace headgate::backends
