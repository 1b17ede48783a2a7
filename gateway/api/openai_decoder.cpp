// Events from the reply of a server that speaks Chat Completions or Completions.
#include <fmt/core.h>

#include <algorithm>

#include "gateway/api/extras.h"
#include "gateway/api/fields.h"
#include "gateway/api/ids.h"
#include "gateway/api/upstream_parts.h"

namespace headgate::api::openai {
namespace {

using Place = Extra::Place;

constexpr std::size_t max_calls = 1024;

Candidate read_candidate(const Field& field) {
  constexpr double unbounded = std::numeric_limits<double>::infinity();
  Candidate candidate;
  candidate.token = field["token"].text();
  candidate.logprob = field["logprob"].number(-unbounded, unbounded);
  for (const Field byte : field["bytes"].items()) {
    candidate.bytes += static_cast<char>(byte.integer(0, 255));
  }
  return candidate;
}

std::vector<TokenLogprobs> read_logprobs(const Field& tokens) {
  std::vector<TokenLogprobs> result;
  for (const Field token : tokens.items()) {
    TokenLogprobs& entry = result.emplace_back(TokenLogprobs{read_candidate(token)});
    for (const Field candidate : token["top_logprobs"].items()) {
      entry.top.push_back(read_candidate(candidate));
    }
  }
  return result;
}

FinishReason read_reason(const Field& field) {
  constexpr std::pair<std::string_view, FinishReason> reasons[] = {
      {"stop", FinishReason::stop},
      {"eos", FinishReason::stop},
      {"length", FinishReason::length},
      {"tool_calls", FinishReason::tool_calls},
      {"content_filter", FinishReason::content_filter},
  };
  for (const auto& [name, reason] : reasons) {
    if (name == field.text()) {
      return reason;
    }
  }
  field.refuse(fmt::format("is '{}', so the answer is not whole", field.text()));
}

class Decoder final : public CheckedDecoder {
 public:
  explicit Decoder(const Request& request)
      : CheckedDecoder(request.api == Api::chat || request.api == Api::completions),
        choices_(request.choices()) {}

  bool complete() const override { return std::ranges::all_of(choices_, &ChoiceState::finished); }

 private:
  struct Call {
    std::int64_t index = 0;  // the server's, which may repeat
    std::string id;
    bool named = false;
  };

  struct ChoiceState {
    std::vector<Call> calls;
    Extras waiting;  // for its next event
    bool finished = false;
  };

  void read_whole(const Field& reply, std::vector<Event>& events) override {
    whole_ = true;
    read_event(reply, events);
  }

  void read_event(const Field& chunk, std::vector<Event>& events) override {
    const std::size_t first = events.size();
    for (const Field choice : chunk["choices"].items()) {
      read_choice(choice, events);
    }
    // `obfuscation` pads a chunk, for the link that it came over.
    collect(waiting_, Place::reply, chunk,
            {"id", "object", "created", "model", "choices", "usage", "obfuscation", "headgate"});
    if (events.size() > first) {
      std::ranges::move(waiting_, std::back_inserter(events[first].extras));
      waiting_.clear();
    }
    // Some providers put a usage of zeros in every chunk but the last.
    if (const Field usage = chunk["usage"]; usage["prompt_tokens"].count_or(0) > 0) {
      read_usage(usage, chunk["timings"]);
    } else if (events.size() > first && !std::holds_alternative<Finished>(events[first].content)) {
      usage_.reset();
    }
  }

  void read_usage(const Field& field, const Field& timings) {
    const Field input = field["prompt_tokens_details"];
    const Field output = field["completion_tokens_details"];
    Usage usage{.prompt_tokens = field["prompt_tokens"].count_or(0), .extras = waiting_};
    // Some providers bill reasoning, but count it only in the total.
    usage.output_tokens = std::max(field["completion_tokens"].integer(0, max_count),
                                   field["total_tokens"].count_or(0) - usage.prompt_tokens);
    usage.reasoning_tokens = std::min(output["reasoning_tokens"].count_or(0), usage.output_tokens);
    const Field cached = input["cached_tokens"]
                             .otherwise(field["prompt_cache_hit_tokens"])
                             .otherwise(timings.is_object() ? timings["cache_n"] : Field());
    usage.cached_tokens = std::min(cached.count_or(0), usage.prompt_tokens);
    usage.cache_write_tokens = std::min(input["cache_write_tokens"].count_or(0),
                                        usage.prompt_tokens - usage.cached_tokens);
    collect(usage.extras, Place::usage, field,
            {"prompt_tokens", "completion_tokens", "total_tokens", "prompt_tokens_details",
             "completion_tokens_details"});
    collect(usage.extras, Place::input_details, input, {"cached_tokens", "cache_write_tokens"});
    collect(usage.extras, Place::output_details, output, {"reasoning_tokens"});
    usage_ = std::move(usage);
  }

  void read_choice(const Field& choice, std::vector<Event>& events) {
    const Field number = choice["index"];
    const std::size_t index = number ? number.integer(0, std::ssize(choices_) - 1) : 0;
    ChoiceState& state = choices_[index];
    if (state.finished) {  // some servers repeat the last chunk to carry the usage
      return;
    }
    const Field delta = choice[whole_ ? "message" : "delta"];
    collect(state.waiting, Place::choice, choice,
            {"index", "delta", "message", "text", "logprobs", "finish_reason"});
    collect(state.waiting, Place::message, delta,
            {"role", "content", "reasoning", "reasoning_content", "refusal", "tool_calls"});
    const auto add = [&](auto content) {
      events.push_back({index, std::move(content), std::exchange(state.waiting, {})});
    };
    const auto add_text = [&](Channel channel, const Field& text, const Field& logprobs) {
      if (!text.text_or("").empty() || !logprobs.items().empty()) {
        add(Text{channel, std::string(text.text_or("")), read_logprobs(logprobs)});
      }
    };
    add_text(Channel::reasoning, reasoning_in(delta), {});
    add_text(Channel::content, delta ? delta["content"] : choice["text"],
             choice["logprobs"]["content"]);
    add_text(Channel::refusal, delta["refusal"], {});
    for (const Field call : delta["tool_calls"].items()) {
      collect(state.waiting, Place::call, call, {"index", "id", "type", "function"});
      add(read_call(call, state.calls));
    }
    if (!choice["finish_reason"].text_or("").empty()) {
      add(read_finish(choice, state));
      state.finished = true;
    }
  }

  static Finished read_finish(const Field& choice, const ChoiceState& state) {
    Finished finished{read_reason(choice["finish_reason"])};
    if (finished.reason == FinishReason::stop && !state.calls.empty()) {  // as after a forced call
      finished.reason = FinishReason::tool_calls;
    }
    if (finished.reason == FinishReason::tool_calls &&
        !std::ranges::all_of(state.calls, &Call::named)) {
      choice.refuse("ends with a call that has no name");
    }
    // Of vLLM and of SGLang: the stop string, or a token id.
    if (const Field stop = choice["stop_reason"].otherwise(choice["matched_stop"]);
        stop.is_text()) {
      finished.stop_sequence = stop.text();
    }
    return finished;
  }

  // A piece continues the latest call with its index, unless it brings another id.
  CallPiece read_call(const Field& piece, std::vector<Call>& calls) const {
    const std::int64_t index = whole_ ? std::ssize(calls) : piece["index"].count_or(0);
    const std::string id(piece["id"].text_or(""));
    const auto known = std::find_if(calls.rbegin(), calls.rend(), [&](const Call& call) {
      return call.index == index && (id.empty() || call.id == id);
    });
    CallPiece result;
    if (known != calls.rend()) {
      result.call = calls.rend() - known - 1;
    } else if (calls.size() < max_calls) {
      result.call = calls.size();
      const bool taken = std::ranges::find(calls, id, &Call::id) != calls.end();
      result.id = id.empty() || taken ? random_id("call_") : id;
      calls.push_back({index, id});
    } else {
      piece.refuse(fmt::format("is past the limit of {} calls", max_calls));
    }
    const Field function = piece["function"];
    if (Call& call = calls[result.call]; !call.named) {
      result.name = function["name"].text_or("");
      call.named = !result.name.empty();
    }
    result.arguments = arguments_in(function);
    return result;
  }

  bool whole_ = false;
  std::vector<ChoiceState> choices_;
  Extras waiting_;  // of the reply itself, for the next event or the usage
};

}  // namespace

std::unique_ptr<UpstreamDecoder> decoder(const Request& request) {
  return std::make_unique<Decoder>(request);
}

}  // namespace headgate::api::openai
