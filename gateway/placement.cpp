#include "gateway/placement.h"

#include <algorithm>

#include "gateway/overflow.h"

namespace headgate::gateway {
namespace {

// Smaller bodies take less time to tokenize than to hand to another thread and back.
constexpr std::size_t most_bytes_tokenized_in_place = std::size_t{8} << 10;
// Larger ones are first checked for being far past the context.
constexpr std::size_t huge_body_bytes = std::size_t{1} << 20;

}  // namespace

Placement::Placement(Services& services, Model& model, const api::Request& request,
                     std::size_t body_bytes, std::uint64_t cache_salt, router::Request routing)
    : services_(services),
      model_(model),
      request_(request),
      body_bytes_(body_bytes),
      cache_salt_(cache_salt),
      routing_(std::move(routing)) {
  routing_.model = model.name;
  routing_.max_tokens = request.max_tokens;
  routing_.choices = request.choices();
  routing_.has_tools = request.uses_tools();
  routing_.has_images = request.has_images();
  routing_.may_overflow = std::ranges::any_of(
      model.clouds, [&](const auto& cloud) { return can_serve(*cloud, request); });
}

Task<> Placement::measure() {
  if (const auto codec = untried_codec()) {
    try {
      co_await tokenize(codec);
    } catch (const api::Error& error) {
      rule_out([&](router::EngineId id) { return !model_.is_server(id); }, error);
    }
  }
  for (const router::EngineId id : model_.servers) {
    if (const auto obstacle = services_.fleet.engine(id).obstacle(request_)) {
      rule_out(std::bind_front(std::equal_to(), id), *obstacle);
    }
  }
  if (!transcript_ && !estimate_ && !model_.servers.empty()) {
    estimate_ = model_.estimator.estimate(request_, cache_salt_);
    routing_.prompt_tokens = estimate_->tokens;
    routing_.blocks = std::move(estimate_->blocks);
  }
}

Task<std::int32_t> Placement::count_tokens() {
  const auto codec = untried_codec();
  if (!codec) {
    co_return model_.estimator.estimate(request_, cache_salt_).tokens;
  }
  std::size_t count = 0;
  const std::function<void()> work = [&] {
    count = backends::encode_prompts(request_, *codec, cache_salt_).front().tokens.size();
  };
  co_await compute(work);
  co_return static_cast<std::int32_t>(count);
}

std::optional<std::int64_t> Placement::exact_prompt_tokens() const {
  return transcript_ ? std::optional(routing_.prompt_tokens) : std::nullopt;
}

Task<backends::Job> Placement::job_for(router::EngineId id, RequestClass request_class) {
  routing_.request_class = request_class;
  const auto codec = services_.fleet.engine(id).codec();
  // The model's engines may have different checkpoints, and this one may be new to the fleet.
  if (transcript_ && transcript_->has_output()) {
    if (!transcript_->can_continue_on(services_.fleet.engine(id))) {
      throw api::Error(*failure_);
    }
  } else if (codec && (!transcript_ || codec != transcript_->prepared().codec)) {
    co_await tokenize(codec);
  }
  co_return backends::Job{.request = request_,
                          .request_class = request_class,
                          .cache_salt = cache_salt_,
                          .prompt_tokens = routing_.prompt_tokens,
                          .transcript = codec ? &*transcript_ : nullptr};
}

void Placement::learn(const api::Usage& usage) {
  if (estimate_) {
    model_.estimator.learn(*estimate_, usage.prompt_tokens);
  }
}

bool Placement::hand_over(router::EngineId failed, const api::Error& error) {
  routing_.has_waited = true;
  const Test inherits = [&](router::EngineId id) {
    const backends::Engine& engine = services_.fleet.engine(id);
    // A stream cannot begin again, so it waits even for an engine that is about to lose its turn.
    const bool serves = request_.stream ? engine.state() == backends::Engine::State::up
                                        : services_.fleet.condition(id) == Condition::up;
    return id != failed && is_candidate(id) && serves && transcript_->can_continue_on(engine);
  };
  const bool goes_on =
      transcript_ && transcript_->has_output() && std::ranges::any_of(model_.engines, inherits);
  routing_.may_overflow = routing_.may_overflow && !goes_on && !error.overflow;
  if (goes_on) {
    describe_tokens();
    rule_out(std::not_fn(inherits), error);
  } else {
    rule_out(std::bind_front(std::equal_to(), failed), error);
  }
  return goes_on;
}

void Placement::begin_again() {
  if (transcript_ && transcript_->has_output()) {
    transcript_.emplace(request_, backends::Prepared(transcript_->prepared()));
    describe_tokens();
  }
}

// Our own engines take no images.
std::shared_ptr<const text::Codec> Placement::untried_codec() const {
  if (tokenized_ || routing_.has_images) {
    return nullptr;
  }
  return routing_.pin ? services_.fleet.engine(*routing_.pin).codec()
                      : services_.fleet.codec(model_);
}

Task<> Placement::tokenize(std::shared_ptr<const text::Codec> codec) {
  tokenized_ = true;
  const std::optional<std::int32_t> context = services_.fleet.context(model_);
  const bool may_leave = routing_.may_overflow && services_.config.policy.overflow_on.contains(
                                                      config::OverflowCause::too_long);
  const bool suspect = body_bytes_ > huge_body_bytes && context &&
                       !services_.fleet.context_may_grow(model_) && !may_leave;
  const std::function<void()> work = [&] {
    const std::int64_t fewest = suspect ? backends::fewest_tokens(request_, *codec) : 0;
    if (suspect && fewest >= *context) {
      throw api::context_overflow(fewest, *context);
    }
    transcript_.emplace(request_, backends::prepare(request_, codec, cache_salt_));
    describe_tokens();
  };
  co_await compute(work);
}

// A short schema can be slow to compile.
Task<> Placement::compute(const std::function<void()>& work) {
  const api::Conversation* chat = request_.conversation();
  if (body_bytes_ > most_bytes_tokenized_in_place ||
      (chat != nullptr && (chat->format || !chat->tools.empty()))) {
    co_await services_.text_threads.run(work);
  } else {
    work();
  }
}

void Placement::describe_tokens() {
  routing_.prompt_tokens = static_cast<std::int32_t>(transcript_->longest_length());
  routing_.blocks = transcript_->longest_blocks(cache_salt_);
  if (request_.max_tokens) {
    const std::int64_t written = transcript_->usage().output_tokens / routing_.choices;
    routing_.max_tokens = std::max<std::int64_t>(*request_.max_tokens - written, 1);
  }
}

bool Placement::is_candidate(router::EngineId id) const {
  return routing_.pin.value_or(id) == id && std::ranges::count(routing_.excluded, id) == 0 &&
         std::ranges::count(routing_.unable, id) == 0;
}

void Placement::rule_out(const Test& unfit, const api::Error& cause) {
  bool any_left = false;
  for (const router::EngineId id : model_.engines) {
    if (is_candidate(id) && unfit(id)) {
      (cause.retryable && !cause.overflow ? routing_.excluded : routing_.unable).push_back(id);
      failure_ = cause;
    }
    any_left = any_left || is_candidate(id);
  }
  if (const api::Error& last = failure_ ? *failure_ : cause;
      !any_left && !(last.retryable && routing_.may_overflow)) {
    throw api::Error(last);
  }
}

}  // namespace headgate::gateway
