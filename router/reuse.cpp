#include "router/reuse.h"

#include <algorithm>

namespace headgate::router {
namespace {

constexpr std::int64_t guessed_capacity = 1 << 20;  // tokens
constexpr double reuse_learning_rate = 0.2;
// Servers cache in pages of their own sizes, so a shorter match may miss without an eviction.
constexpr std::int32_t telling_match = 16 * block_tokens;

bool ended_in_next_block(const Job& job, std::int32_t indexed) {
  return job.previous_tokens > indexed && job.previous_tokens < indexed + block_tokens;
}

}  // namespace

Reuse::Reuse(const protocol::Hello& hello, bool is_server)
    : index_((hello.cache_tokens > 0 ? hello.cache_tokens : guessed_capacity) / block_tokens),
      is_server_(is_server),
      recurrent_(hello.recurrent),
      capacity_(std::max(hello.cache_tokens, 0)) {}

std::int32_t Reuse::tokens_in(const Request& request, std::size_t blocks) const {
  const auto all = static_cast<std::int64_t>(request.blocks.size());
  if (!is_server_ || all == request.prompt_tokens / block_tokens) {
    return static_cast<std::int32_t>(blocks) * block_tokens;
  }
  return static_cast<std::int32_t>(2 * static_cast<std::int64_t>(blocks) * request.prompt_tokens /
                                   (2 * all + 1));
}

std::int32_t Reuse::indexed(const Request& request) const {
  const std::size_t blocks = index_.matched_blocks(request.blocks);
  if (recurrent_ && index_.exact()) {
    return index_.saved_state(std::span(request.blocks).first(blocks), request.prompt_tokens);
  }
  return tokens_in(request, blocks);
}

std::int32_t Reuse::expected(const Job& job, std::int32_t indexed) const {
  const Request& request = job.request;
  double tokens = indexed;
  if (is_server_) {
    tokens *= hit_rate_;
  } else if (!recurrent_ && ended_in_next_block(job, indexed)) {
    tokens = std::max(tokens, job.previous_tokens - short_of_previous_);
  } else if (!recurrent_) {
    tokens += std::min(beyond_blocks_[indexed > 0 ? 1 : 0], (request.prompt_tokens - tokens) / 2);
  }
  return std::clamp(static_cast<std::int32_t>(tokens), 0, std::max(request.prompt_tokens - 1, 0));
}

std::uint64_t Reuse::stamp(const Request& request) const {
  const std::size_t blocks = index_.exact() ? 0 : index_.matched_blocks(request.blocks);
  return blocks > 0 ? index_.stamp(request.blocks[blocks - 1]) : 0;
}

void Reuse::apply(const protocol::CacheChange& change) {
  index_.apply(change);
  capacity_ = std::max(capacity_, static_cast<std::int64_t>(index_.size()) * block_tokens);
}

void Reuse::learn(const Job& job, std::int32_t cached_tokens) {
  const Run& run = *job.run;
  const std::int32_t indexed = run.need.indexed;
  if (!is_server_) {
    if (const std::int32_t more = cached_tokens - indexed; more >= 0 && more < block_tokens) {
      const bool known_end = ended_in_next_block(job, indexed);
      double& usual = known_end ? short_of_previous_ : beyond_blocks_[indexed > 0 ? 1 : 0];
      usual +=
          reuse_learning_rate * ((known_end ? job.previous_tokens - cached_tokens : more) - usual);
    }
  } else if (indexed >= telling_match) {
    // The prompt's length may be a guess on the safe side, so half of it counts as a hit.
    const bool hit = cached_tokens >= indexed / 2;
    hit_rate_ += reuse_learning_rate * ((hit ? 1 : 0) - hit_rate_);
    if (!hit) {
      index_.forget_until(run.index_stamp);
    }
  }
}

}  // namespace headgate::router
