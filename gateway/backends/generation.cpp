#include "gateway/backends/generation.h"

namespace headgate::backends {

void Feed::emit(api::Event event) {
  if (events_.empty()) {
    events_.reserve(4);
  }
  events_.push_back(std::move(event));
  announce();
}

void Feed::start(const api::Usage& usage) {
  started_ = true;
  count(usage);
}

void Feed::count(const api::Usage& usage) {
  usage_ = usage;
  announce();
}

void Feed::end() {
  ended_ = true;
  announce();
}

void Feed::fail(api::Error error) {
  if (!failure_) {
    failure_ = std::move(error);
  }
  announce();
}

void Feed::announce() {
  if (!std::exchange(news_, true)) {
    changed_.notify();
  }
}

Generation::~Generation() {
  cancel_();
  if (total_ != nullptr) {
    *total_ = feed_->final_usage();
  }
}

Task<std::vector<api::Event>> Generation::next(Clock::time_point deadline) {
  Feed& feed = *feed_;
  if (!feed.news_ && !feed.failure_) {
    co_await feed.changed_.wait(deadline);
  }
  feed.news_ = false;
  if (feed.failure_ && feed.events_.empty()) {
    throw api::Error(*feed.failure_);
  }
  co_return std::exchange(feed.events_, {});
}

}  // namespace headgate::backends
