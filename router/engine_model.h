// What the router knows of one engine: its limits, its cache and its running requests, from whose
// progress it learns the engine's rates. It refers to a Job from start() to end().
#pragma once

#include "router/conversations.h"
#include "router/overtaking.h"
#include "router/rates.h"
#include "router/reuse.h"

namespace headgate::router {

// What the requests ahead in the queue will take of an engine.
struct Booked {
  config::ByClass<std::int32_t> slots{};   // that a later request of each class may not have
  config::ByClass<std::int64_t> memory{};  // likewise; only the first overdue agent binds chats
  Seconds occupied{};                      // slots, by those that wait for them
  Seconds prefill{};
};

enum class Obstacle : std::uint8_t { none, slots, memory, prompts };

class EngineModel {
 public:
  enum class Health : std::uint8_t { loading, up, down, retired };

  // Means over the last half minute.
  struct Usual {
    double busy = 0;  // shares of the time
    double streaming = 0;
  };

  // Where a new prompt would stand.
  struct Place {
    std::size_t prompts_ahead = 0;
    std::optional<Rates::StepUnderWay> waits_for;
  };

  // Only so many prompts and streams are looked at, so that no step's cost grows with their number.
  static constexpr std::size_t sample_size = 64;

  explicit EngineModel(config::Engine config);

  // Engines with a device in common slow each other. Call it again when `engines` changes.
  static void link_sharers(std::span<EngineModel> engines);

  void up(const protocol::Hello& hello);
  void down();
  void retire();
  void set_dormant(bool dormant) { dormant_ = dormant; }
  void cache_changed(const protocol::CacheChange& change);
  // Whether that changed the load from others.
  bool load_changed(const protocol::Load& load);

  const config::Engine& config() const { return config_; }
  Health health() const { return health_; }
  bool is_dormant() const { return dormant_; }
  bool is_server() const { return config_.type == config::EngineType::openai; }
  std::optional<std::int32_t> context() const { return context_; }  // none if it is not known
  std::optional<bool> accepts_images() const { return accepts_images_; }
  std::int32_t slots() const { return slots_; }
  bool knows_slots() const;
  const Rates& rates() const { return rates_; }
  const Reuse& reuse() const { return reuse_; }
  const Overtaking& overtaking() const { return overtaking_; }
  const Usual& usual() const { return usual_; }
  const protocol::Load& outside() const { return outside_; }
  std::span<EngineModel* const> sharers() const { return sharers_; }
  Conversations& conversations() { return conversations_; }
  const Conversations& conversations() const { return conversations_; }

  std::size_t running() const { return prompts_.size() + streams_.size(); }
  bool is_busy() const { return running() > 0 || outside_.running > 0; }
  std::span<Job* const> prompts() const { return prompts_; }  // in the engine's order
  std::span<Job* const> streams() const { return streams_; }
  Rates::Batch batch() const;
  Time last_progress() const { return last_progress_; }  // a first token, or an end
  Seconds prefill_left(const Job& job) const;
  double output_left(const Job& job) const;

  // `cold` is the prefill time beyond which a prompt is.
  Need need(const Job& job, Seconds cold, Time now) const;
  Place place(const Job& job, const Need& need) const;
  // Negative if it has more requests than slots.
  std::int32_t free_slots(RequestClass request_class) const;
  Obstacle obstacle(const Job& job, const Need& need, const Booked& booked, Time now) const;

  // Brings the progress of its prompts and its means up to `now`.
  void advance(Time now);

  void start(Job& job, Time now);  // with its Run's engine and need
  void cached(Job& job, std::int32_t tokens);
  void produced(Job& job, std::int32_t tokens, Time now);
  void end(Job& job, bool finished, Time now);

 private:
  bool wakes_unchanged(const protocol::Hello& hello) const;
  Turn turn_of(const Job& job, Seconds prefill, Time now) const;
  bool fits_memory(const Job& job, const Need& need, const Booked& booked) const;
  bool is_in_last_step(const Job& job) const;
  double busy_sharers() const;
  double slowdown(double sharers) const { return 1 + rates_.drag() * sharers; }
  void before_change(Time now);
  void count(const Job& job, int sign);
  void end_prefill(Job& job, Time now);
  void learn_prefill(const Job& job, std::int32_t cached_tokens);
  void learn_from_server(const Job& job);
  void time_decode(Job& job, double tokens, Time now);

  config::Engine config_;
  std::vector<EngineModel*> sharers_;
  Health health_ = Health::loading;
  bool dormant_ = false;
  std::optional<std::int32_t> context_;
  std::optional<bool> accepts_images_;
  std::int32_t slots_ = 1;
  std::int32_t memory_ = 0;  // tokens of all running requests; 0 if it is not known
  // The most requests without a first token. An engine that has come back gets few at first.
  std::size_t most_prompts_ = SIZE_MAX;
  bool reports_cached_ = false;

  Rates rates_;
  double first_decode_rate_ = 0;  // the measurement that `rates_` began with
  Reuse reuse_;
  Conversations conversations_;
  Overtaking overtaking_;
  Usual usual_;

  std::vector<Job*> prompts_;
  std::vector<Job*> cold_prompts_;
  std::vector<Job*> streams_;
  config::ByClass<std::int32_t> taken_slots_{};
  config::ByClass<std::int64_t> taken_memory_{};
  Rates::Batch batch_;
  protocol::Load outside_;
  protocol::Load own_;       // `running` counts all, and `prefill_tokens` whole prompts
  protocol::Load own_peak_;  // since the last report of the load
  std::uint64_t epoch_ = 1;  // counts changes to the requests, here and on sharers
  std::optional<Time> advanced_;
  Time last_progress_;
};

}  // namespace headgate::router
