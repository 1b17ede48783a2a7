#include "gateway/backends/transcript.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "engines/protocol/blocks.h"

namespace headgate::backends {
namespace {

// A large odd step keeps one seed's choices apart from those of the next seed.
constexpr std::uint64_t seed_step = 0x9E3779B97F4A7C15;

std::uint64_t random_seed() {
  thread_local std::mt19937_64 random(std::random_device{}());
  return random();
}

protocol::Sampling resolve(const api::Sampling& asked, const protocol::Sampling& defaults) {
  const auto pick = [](std::optional<double> value, float otherwise) {
    return value ? static_cast<float>(*value) : otherwise;
  };
  return {.temperature = pick(asked.temperature, defaults.temperature),
          .top_p = pick(asked.top_p, defaults.top_p),
          .top_k = asked.top_k.value_or(defaults.top_k),
          .min_p = pick(asked.min_p, defaults.min_p),
          .presence_penalty = pick(asked.presence_penalty, defaults.presence_penalty),
          .frequency_penalty = pick(asked.frequency_penalty, defaults.frequency_penalty),
          .repetition_penalty = pick(asked.repetition_penalty, defaults.repetition_penalty),
          .seed = asked.seed ? static_cast<std::uint64_t>(*asked.seed) : random_seed(),
          .logit_bias = asked.logit_bias};
}

// A folder and a GGUF file describe one tokenizer in different words.
bool same_tokens(const text::Codec& one, const text::Codec& other) {
  if (&one == &other) {
    return true;
  }
  bool same = one.vocabulary_size() == other.vocabulary_size();
  for (Token token = 0; same && token < one.vocabulary_size(); ++token) {
    same = one.token_bytes(token) == other.token_bytes(token);
  }
  return same;
}

}  // namespace

Transcript::Transcript(const api::Request& request, Prepared prepared)
    : request_(request),
      prepared_(std::move(prepared)),
      unfinished_(prepared_.prompts.size() * request.samples),
      started_(prepared_.prompts.size()) {
  for (std::size_t index = 0; index < unfinished_; ++index) {
    choices_.push_back({ChoiceDecoder(prepared_, request, index), index / request.samples});
  }
  for (const text::Prompt& prompt : prepared_.prompts) {
    usage_.prompt_tokens += std::ssize(prompt.tokens);
  }
}

bool Transcript::can_continue_on(const Engine& engine) const {
  const std::shared_ptr<const text::Codec> codec = engine.codec();
  return codec && longest_length() < engine.hello()->context &&
         same_tokens(*prepared_.codec, *codec);
}

// The prompt's whole blocks are hashed where they lie.
std::vector<protocol::BlockHash> Transcript::longest_blocks(std::uint64_t cache_salt) const {
  const Choice& choice = longest_choice();
  const std::vector<Token>& prompt = prepared_.prompts[choice.prompt].tokens;
  std::vector<protocol::BlockHash> blocks = protocol::hash_blocks(prompt, cache_salt);
  std::vector<Token> rest(prompt.begin() + std::ssize(blocks) * protocol::block_tokens,
                          prompt.end());
  rest.insert(rest.end(), choice.output.begin(), choice.output.end());
  const auto more = protocol::hash_blocks(rest, blocks.empty() ? cache_salt : blocks.back());
  blocks.insert(blocks.end(), more.begin(), more.end());
  return blocks;
}

const Transcript::Choice& Transcript::longest_choice() const {
  return *std::ranges::max_element(choices_, {}, [this](const Choice& choice) {
    return choice.decoder.finished() ? 0 : length_of(choice);
  });
}

std::int64_t Transcript::length_of(const Choice& choice) const {
  return std::ssize(prepared_.prompts[choice.prompt].tokens) + std::ssize(choice.output);
}

std::vector<Token> Transcript::tokens_of(const Choice& choice) const {
  const std::vector<Token>& prompt = prepared_.prompts[choice.prompt].tokens;
  std::vector<Token> tokens;
  tokens.reserve(length_of(choice));
  tokens.insert(tokens.end(), prompt.begin(), prompt.end());
  tokens.insert(tokens.end(), choice.output.begin(), choice.output.end());
  return tokens;
}

void Transcript::settle_sampling(const protocol::Sampling& defaults) {
  protocol::Sampling sampling;
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    if (index % request_.samples == 0) {
      sampling = resolve(request_.sampling, defaults);
    }
    choices_[index].sampling = sampling;
    sampling.seed += seed_step;
  }
}

void Transcript::check_tokens(const protocol::Hello& hello) const {
  const auto check = [&hello](Token token, const char* param) {
    if (token >= hello.vocabulary) {
      throw api::Error(400, "invalid_value",
                       fmt::format("'{}' holds the token {}, but the model's tokens end at {}",
                                   param, token, hello.vocabulary - 1),
                       param);
    }
  };
  for (const protocol::TokenBias& bias : request_.sampling.logit_bias) {
    check(bias.token, "logit_bias");
  }
  for (const text::Prompt& prompt : prepared_.prompts) {
    check(std::ranges::max(prompt.tokens), "prompt");
  }
}

std::vector<Transcript::Assignment> Transcript::assign(const Job& job,
                                                       const protocol::Hello& hello) {
  check_tokens(hello);
  if (!std::exchange(settled_, true)) {
    settle_sampling(hello.default_sampling);
  }
  progress_ = {};
  std::vector<Assignment> assignments;
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    Choice& choice = choices_[index];
    if (choice.decoder.finished()) {
      continue;
    }
    choice.counts_prompt =
        assignments.empty() || choices_[assignments.back().choice].prompt != choice.prompt;
    progress_.prompt_tokens += choice.counts_prompt ? length_of(choice) : 0;
    const text::Prompt& prompt = prepared_.prompts[choice.prompt];
    const auto room = static_cast<std::int32_t>(hello.context - std::ssize(prompt.tokens));
    const auto resumed = static_cast<std::int32_t>(choice.output.size());
    assignments.push_back({index,
                           {.prompt = tokens_of(choice),
                            .max_tokens = std::min(request_.max_tokens.value_or(room), room),
                            .sampling = choice.sampling,
                            .top_logprobs = request_.top_logprobs,
                            .ignore_eos = request_.ignore_eos,
                            .request_class = job.request_class,
                            .cache_salt = job.cache_salt,
                            .save_points = prompt.save_points,
                            .grammar = prepared_.grammar,
                            .thinking = prepared_.thinking,
                            .resumed = resumed}});
  }
  return assignments;
}

void Transcript::start(std::size_t choice, const protocol::Started& started) {
  if (!choices_[choice].counts_prompt) {
    return;
  }
  progress_.cached_tokens += started.cached_tokens;
  if (const std::size_t prompt = choices_[choice].prompt; !started_[prompt]) {
    started_[prompt] = true;
    usage_.cached_tokens +=
        std::min<std::int64_t>(started.cached_tokens, std::ssize(prepared_.prompts[prompt].tokens));
  }
}

std::vector<api::Event> Transcript::push(std::size_t choice, const protocol::Output& output) {
  ChoiceDecoder& decoder = choices_[choice].decoder;
  const std::int64_t tokens_before = decoder.tokens();
  const std::int64_t reasoning_before = decoder.reasoning_tokens();
  std::vector<api::Event> events = decoder.push(output);
  std::vector<Token>& tokens = choices_[choice].output;
  tokens.insert(tokens.end(), output.tokens.begin(), output.tokens.end());
  for (api::Usage* usage : {&usage_, &progress_}) {
    usage->output_tokens += decoder.tokens() - tokens_before;
    usage->reasoning_tokens += decoder.reasoning_tokens() - reasoning_before;
  }
  unfinished_ -= decoder.finished() ? 1 : 0;
  return events;
}

}  // namespace headgate::backends
