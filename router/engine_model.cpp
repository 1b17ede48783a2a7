#include "router/engine_model.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "engines/protocol/prompt_order.h"

namespace headgate::router {
namespace {

constexpr std::int32_t unknown_slots = 1 << 20;
constexpr Seconds usual_over{30};
constexpr double window_tokens = 12;
constexpr double long_step = 40;  // in decode steps
// A server takes a cold prompt beside another that is so many times as long.
constexpr double much_longer = 4;
// A time that is charged to one of several prompts says less.
constexpr double overlapped_weight = 0.3;
// Two start-up measurements of one engine may differ by this factor.
constexpr double start_up_noise = 1.5;

std::size_t common_blocks(std::span<const BlockHash> one, std::span<const BlockHash> other) {
  const auto indices = std::views::iota(std::size_t{0}, std::min(one.size(), other.size()));
  const auto same = [&](std::size_t index) { return one[index] == other[index]; };
  if (indices.empty() || !same(0)) {
    return 0;
  }
  return same(indices.back()) ? indices.size()
                              : std::ranges::partition_point(indices, same) - indices.begin();
}

Rates::Kind kind_of(const config::Engine& engine, const protocol::Hello& hello) {
  if (engine.type == config::EngineType::openai) {
    return Rates::Kind::server;
  }
  const bool on_cpu =
      hello.device.starts_with("CPU") || std::ranges::count(engine.devices, "cpu") > 0;
  return on_cpu ? Rates::Kind::cpu : Rates::Kind::card;
}

// The share of its prompt that was computed beside streams.
double share_beside_streams(const Run& run, double stretch) {
  const Seconds beside = run.effort.beside_streams / stretch;
  return beside > Seconds::zero() ? beside / (run.effort.own - run.effort.beside_streams + beside)
                                  : 0;
}

}  // namespace

EngineModel::EngineModel(config::Engine config)
    : config_(std::move(config)),
      context_(config_.settings.context),
      accepts_images_(config_.images) {}

void EngineModel::link_sharers(std::span<EngineModel> engines) {
  for (EngineModel& one : engines) {
    one.sharers_.clear();
    for (EngineModel& other : engines) {
      if (&other != &one && other.health_ != Health::retired &&
          config::share_a_device(one.config_, other.config_)) {
        one.sharers_.push_back(&other);
      }
    }
  }
}

// A child loads again with the same settings and devices, but its checkpoint may have been
// replaced.
bool EngineModel::wakes_unchanged(const protocol::Hello& hello) const {
  return config_.is_child() && dormant_ && rates_.has_learnt() &&
         hello.decode_rate < start_up_noise * first_decode_rate_ &&
         first_decode_rate_ < start_up_noise * hello.decode_rate;
}

void EngineModel::up(const protocol::Hello& hello) {
  if (health_ == Health::retired) {
    return;
  }
  context_ = hello.context > 0 ? std::optional(hello.context) : std::nullopt;
  accepts_images_ = hello.accepts_images;
  slots_ = hello.max_concurrency > 0 ? hello.max_concurrency : unknown_slots;
  memory_ = is_server() ? 0 : std::max(hello.cache_tokens, 0);
  if (health_ != Health::up) {
    if (!wakes_unchanged(hello)) {
      rates_ = Rates(kind_of(config_, hello), hello.prefill_rate, hello.decode_rate);
      first_decode_rate_ = hello.decode_rate;
    }
    reuse_ = Reuse(hello, is_server());
    most_prompts_ = health_ == Health::down && !config_.is_child() ? 1 : SIZE_MAX;
  }
  health_ = Health::up;
}

void EngineModel::down() {
  health_ = health_ == Health::retired ? health_ : Health::down;
  reuse_ = Reuse();
  conversations_ = {};
  outside_ = {};
}

void EngineModel::retire() {
  health_ = Health::retired;
  down();
}

void EngineModel::cache_changed(const protocol::CacheChange& change) {
  if (health_ == Health::up) {
    reuse_.apply(change);
  }
}

// The report is late, so it may count any request that was here since the one before.
bool EngineModel::load_changed(const protocol::Load& load) {
  protocol::Load outside;
  const std::int64_t all = std::int64_t{load.running} + load.waiting;
  if (!config_.is_child() && all > own_peak_.running) {
    const auto others =
        static_cast<std::int32_t>(std::min<std::int64_t>(all - own_peak_.running, unknown_slots));
    outside.waiting = std::clamp(load.waiting, 0, others);
    outside.running = others - outside.waiting;
    outside.prefill_tokens =
        std::max<std::int64_t>(load.prefill_tokens - own_peak_.prefill_tokens, 0);
  }
  own_peak_ = own_;
  return std::exchange(outside_, outside) != outside;
}

bool EngineModel::knows_slots() const {
  return slots_ != unknown_slots;
}

Rates::Batch EngineModel::batch() const {
  const double streams = batch_.streams + outside_.running;
  const double share = streams > slots_ ? slots_ / streams : 1;
  return {streams * share, batch_.context * share};
}

// Work that has outrun its estimate is likely to go on in proportion.
Seconds EngineModel::prefill_left(const Job& job) const {
  const Run& run = *job.run;
  const Seconds done =
      run.effort.own - run.effort.beside_streams * (1 - 1 / rates_.prefill_stretch());
  return std::max(run.need.prefill - done, (done - run.need.prefill) / 2);
}

double EngineModel::output_left(const Job& job) const {
  const double output = job.run->output;
  const double likely = std::max(job.expected_output - output, output / 2);
  const double limit = std::min(job.request.max_tokens.value_or(INT32_MAX),
                                context_.value_or(INT32_MAX) - job.request.prompt_tokens);
  return std::max(std::min(likely, limit - output), 1.0);
}

Turn EngineModel::turn_of(const Job& job, Seconds prefill, Time now) const {
  return is_server() ? Turn{false, now}
                     : Turn{job.is_agent(), after(now, protocol::length_weight * prefill)};
}

Need EngineModel::need(const Job& job, Seconds cold, Time now) const {
  const Request& request = job.request;
  Need need{.indexed = reuse_.indexed(request), .slots = std::min(request.choices, slots_)};
  // A part that it shares with a prompt under way is computed once, and it waits for that.
  const auto shared_with = [&](const Job* other) {
    return reuse_.tokens_in(request, common_blocks(request.blocks, other->request.blocks));
  };
  Turn leader{false, Time::min()};
  std::int32_t shared = 0;
  for (const Job* other : prompts_ | std::views::take(sample_size)) {
    shared = std::max(shared, shared_with(other));
    if (shared > need.indexed) {
      need.indexed = shared;
      leader = other->run->need.turn;
    }
  }
  if (memory_ > 0) {
    for (const Job* other : streams_ | std::views::take(sample_size)) {
      shared = std::max(shared, shared_with(other));
    }
  }
  need.cached = reuse_.expected(job, need.indexed);
  need.memory = request.prompt_tokens - shared;
  need.prefill = rates_.prefill(need.cached, request.prompt_tokens - need.cached);
  need.turn = std::max(turn_of(job, need.prefill, now), leader);
  need.cold = job.is_agent() && need.prefill > cold;
  return need;
}

// Steps of an agent's prompt are short while chats come, but a chat's prompt mostly takes just one.
bool EngineModel::is_in_last_step(const Job& job) const {
  const Seconds decode_step = rates_.per_token({std::max(batch_.streams, 1.0), batch_.context});
  return !job.is_agent() && prefill_left(job) < long_step * decode_step;
}

EngineModel::Place EngineModel::place(const Job& job, const Need& need) const {
  using enum Rates::StepUnderWay;
  if (prompts_.empty()) {
    return {0, streams_.empty() ? std::nullopt : std::optional(decode)};
  }
  // The first may be out of order, because it could not be passed.
  const auto rest = std::ranges::upper_bound(prompts_ | std::views::drop(1), need.turn, {},
                                             [](const Job* one) { return one->run->need.turn; });
  const auto ahead = static_cast<std::size_t>(rest - prompts_.begin());
  const Job& first = *prompts_.front();
  const auto step = job.is_agent() ? passed_by_agent : passed_by_chat;
  const bool passes = ahead == 1 && need.turn < first.run->need.turn && !is_in_last_step(first);
  return passes ? Place{0, step} : Place{ahead};
}

// Our engines preempt an agent to start a chat. Others' requests leave us at least one slot, or we
// would wait here while they wait there.
std::int32_t EngineModel::free_slots(RequestClass request_class) const {
  const bool preempts = request_class == RequestClass::chat && !is_server();
  const std::int32_t ours = std::max(slots_ - outside_.running - outside_.waiting, 1);
  return ours - taken_slots_.chat - (preempts ? 0 : taken_slots_.agent);
}

// A chat can push agents out, so it waits only to leave an overdue one room beside the chats. The
// running agents do not count there: none that follows them may take what is booked.
bool EngineModel::fits_memory(const Job& job, const Need& need, const Booked& booked) const {
  const std::int64_t reserved = of(booked.memory, job.request_class);
  if (memory_ == 0 || (!job.is_agent() && reserved == 0)) {
    return true;
  }
  const std::int64_t taken = taken_memory_.chat + (job.is_agent() ? taken_memory_.agent : 0);
  return taken + reserved + need.memory <= memory_;
}

Obstacle EngineModel::obstacle(const Job& job, const Need& need, const Booked& booked,
                               Time now) const {
  const std::int32_t reserved = of(booked.slots, job.request_class);
  if (running() == 0 && reserved == 0) {
    return Obstacle::none;
  }
  if (free_slots(job.request_class) - reserved < need.slots) {
    return Obstacle::slots;
  }
  if (!fits_memory(job, need, booked)) {
    return Obstacle::memory;
  }
  const auto in_the_way = [&](const Job* other) {
    const Need& theirs = other->run->need;
    return is_server() ? theirs.prefill < much_longer * need.prefill
                       : theirs.turn <= turn_of(job, need.prefill, now);
  };
  const bool held = prompts_.size() >= most_prompts_ ||
                    (need.cold && std::ranges::any_of(cold_prompts_, in_the_way));
  return held ? Obstacle::prompts : Obstacle::none;
}

double EngineModel::busy_sharers() const {
  return static_cast<double>(std::ranges::count_if(sharers_, &EngineModel::is_busy));
}

void EngineModel::advance(Time now) {
  const Seconds elapsed = now - advanced_.value_or(now);
  advanced_ = std::max(advanced_.value_or(now), now);
  if (elapsed <= Seconds::zero()) {
    return;
  }
  const double step = -std::expm1(-elapsed / usual_over);
  usual_.busy += step * ((running() > 0 ? 1 : 0) - usual_.busy);
  usual_.streaming += step * ((streams_.empty() ? 0 : 1) - usual_.streaming);
  if (running() == 0) {
    rates_.rest(elapsed);
  } else if (!prompts_.empty()) {
    if (prompts_.back()->is_agent()) {
      overtaking_.expose(elapsed);
    }
    Run& run = *prompts_.front()->run;
    const double sharers = busy_sharers();
    const Seconds own = elapsed / slowdown(sharers);
    run.effort.elapsed += elapsed;
    run.effort.own += own;
    run.effort.with_sharers += own * sharers;
    run.effort.beside_streams += batch().streams > 0 ? own : Seconds::zero();
  }
}

void EngineModel::before_change(Time now) {
  advance(now);
  ++epoch_;
  for (EngineModel* other : sharers_) {
    other->advance(now);
    ++other->epoch_;
  }
}

// Adds a request to the totals, or takes it out of them.
void EngineModel::count(const Job& job, int sign) {
  const Run& run = *job.run;
  const double choices = sign * job.request.choices;
  of(taken_slots_, job.request_class) += sign * run.need.slots;
  of(taken_memory_, job.request_class) += sign * run.need.memory;
  own_.running += sign * job.request.choices;
  if (run.first_token) {
    batch_.streams += choices;
    batch_.context += choices * job.request.prompt_tokens;
  } else {
    own_.prefill_tokens += sign * job.request.prompt_tokens;
  }
  own_peak_.running = std::max(own_peak_.running, own_.running);
  own_peak_.prefill_tokens = std::max(own_peak_.prefill_tokens, own_.prefill_tokens);
}

void EngineModel::start(Job& job, Time now) {
  before_change(now);
  Run& run = *job.run;
  if (running() == 0) {
    last_progress_ = now;
  }
  run.index_stamp = is_server() ? reuse_.stamp(job.request) : 0;
  const auto [ahead, waits_for] = place(job, run.need);
  run.waited_for = waits_for;
  if (ahead > 0) {
    run.overlapped = prompts_[ahead - 1]->run->overlapped = true;
  }
  prompts_.insert(prompts_.begin() + static_cast<std::ptrdiff_t>(ahead), &job);
  if (&job != prompts_.back() && prompts_.back()->is_agent()) {
    overtaking_.add(run.need.prefill);
  }
  if (run.need.cold) {
    cold_prompts_.push_back(&job);
  }
  count(job, 1);
}

void EngineModel::cached(Job& job, std::int32_t tokens) {
  Run& run = *job.run;
  const bool first = !run.reported;
  run.reported = std::clamp(tokens, 0, std::max(job.request.prompt_tokens - 1, 0));
  reports_cached_ = reports_cached_ || tokens > 0;
  if (!is_server() && first) {
    reuse_.learn(job, *run.reported);
    run.need.prefill = rates_.prefill(*run.reported, job.request.prompt_tokens - *run.reported);
  }
}

void EngineModel::produced(Job& job, std::int32_t tokens, Time now) {
  if (!job.run->first_token) {
    end_prefill(job, now);
  }
  const double each = static_cast<double>(tokens) / job.request.choices;
  job.run->output += each;
  time_decode(job, each, now);
}

void EngineModel::end_prefill(Job& job, Time now) {
  before_change(now);
  last_progress_ = now;
  Run& run = *job.run;
  // Its time went to another prompt if the engine's order was not the expected one, or if the two
  // ended in one step.
  Run& head = *prompts_.front()->run;
  run.timed = &head == &run && (!run.overlapped || run.effort.own > run.need.prefill / 4);
  if (&head != &run && head.effort.own > Seconds::zero()) {
    head.effort = head.effort * std::max(1 - prefill_left(job) / head.effort.own, 0.0);
    head.overlapped = true;
  }
  prompts_.erase(std::ranges::find(prompts_, &job));
  std::erase(cold_prompts_, &job);
  count(job, -1);
  run.first_token = now;
  count(job, 1);
  run.place = streams_.size();
  streams_.push_back(&job);
  most_prompts_ = most_prompts_ < sample_size ? 2 * most_prompts_ : SIZE_MAX;
  reuse_.computed(job.request);
  if (!is_server()) {
    learn_prefill(job, run.reported.value_or(run.need.cached));
  }
}

void EngineModel::learn_prefill(const Job& job, std::int32_t cached_tokens) {
  const Run& run = *job.run;
  if (run.timed && run.effort.own > Seconds::zero() && outside_.waiting == 0) {
    rates_.learn_prefill({.cached = static_cast<double>(cached_tokens),
                          .tokens = static_cast<double>(job.request.prompt_tokens - cached_tokens),
                          .beside_streams = share_beside_streams(run, rates_.prefill_stretch()),
                          .sharers = run.effort.with_sharers / run.effort.own,
                          .waited_for = run.waited_for},
                         run.effort.elapsed, run.overlapped ? overlapped_weight : 1);
  }
}

// A server says what it had cached at the end, or never. Then its time tells: a hit or a miss,
// whichever is nearer in proportion.
void EngineModel::learn_from_server(const Job& job) {
  const Run& run = *job.run;
  const std::int32_t prompt = job.request.prompt_tokens;
  const std::int32_t hit = std::clamp(run.need.indexed, 0, std::max(prompt - 1, 0));
  std::int32_t tokens = 0;
  if (reports_cached_ && run.reported) {
    // The length of the prompt may be a guess, so a count near the index's means the index's.
    tokens = *run.reported < hit && *run.reported > hit * 0.6 ? hit : *run.reported;
  } else {
    const double warm = rates_.prefill(hit, prompt - hit).count();
    const double cold = rates_.prefill(0, prompt).count();
    const bool missed =
        run.timed && cold > much_longer * warm && run.effort.own.count() > std::sqrt(warm * cold);
    tokens = missed ? 0 : hit;
  }
  reuse_.learn(job, tokens);
  learn_prefill(job, tokens);
}

void EngineModel::time_decode(Job& job, double tokens, Time now) {
  Run::Window& window = job.run->window;
  if (window.epoch == epoch_) {
    window.tokens += tokens;
    if (window.tokens < window_tokens) {
      return;
    }
    // Tokens that were held up on their way come all at once.
    if (now > window.since) {
      rates_.learn_per_token(
          batch(), !prompts_.empty(),
          Seconds(now - window.since) / window.tokens / slowdown(busy_sharers()));
    }
  }
  window = {now, epoch_};
}

void EngineModel::end(Job& job, bool finished, Time now) {
  before_change(now);
  last_progress_ = now;
  count(job, -1);
  const Run& run = *job.run;
  if (!run.first_token) {
    prompts_.erase(std::ranges::find(prompts_, &job));
    std::erase(cold_prompts_, &job);
    return;
  }
  streams_[run.place] = streams_.back();
  streams_[run.place]->run->place = run.place;
  streams_.pop_back();
  if (finished) {
    conversations_.rest(job, now);
    if (is_server()) {
      learn_from_server(job);
    }
  }
}

}  // namespace headgate::router
