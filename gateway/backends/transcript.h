// A request's answer so far, kept apart from the engine that writes it, so that another can go on.
//
// The decoders never learn of a change of engine, so text that they hold back, half a character or
// half a tool call simply continues. Draws depend only on the seed and the position.
#pragma once

#include <vector>

#include "gateway/backends/choice_decoder.h"
#include "gateway/backends/engine.h"

namespace headgate::backends {

class Transcript {
 public:
  // The request must outlive it.
  Transcript(const api::Request& request, Prepared prepared);
  Transcript(const Transcript&) = delete;
  Transcript& operator=(const Transcript&) = delete;

  const Prepared& prepared() const { return prepared_; }

  // Whether the engine gives every token the same meaning, and has room for one more. Its weights
  // may be quantised or stored otherwise. For another codec it compares the vocabularies.
  bool can_continue_on(const Engine& engine) const;

  bool has_output() const { return usage().output_tokens > 0; }

  // Of the prompt and output of the longest choice that is not finished, or of any if all are.
  std::int64_t longest_length() const { return length_of(longest_choice()); }
  std::vector<protocol::BlockHash> longest_blocks(std::uint64_t cache_salt) const;

  // Of the request as the client sent it, whichever engines have served it.
  const api::Usage& usage() const { return usage_; }

  // Of the present engine alone, whose prompt includes the output of those before it.
  const api::Usage& progress() const { return progress_; }

  // For engines.

  struct Assignment {
    std::size_t choice = 0;
    protocol::Generate generate;  // but for its id
  };

  // Hands the unfinished choices to an engine. The first engine settles what the request leaves
  // open: the sampling and the seeds. Throws api::Error for a token that it does not know.
  std::vector<Assignment> assign(const Job& job, const protocol::Hello& hello);

  void start(std::size_t choice, const protocol::Started& started);
  std::vector<api::Event> push(std::size_t choice, const protocol::Output& output);

  bool finished(std::size_t choice) const { return choices_[choice].decoder.finished(); }
  bool finished() const { return unfinished_ == 0; }

 private:
  struct Choice {
    ChoiceDecoder decoder;
    std::size_t prompt = 0;
    std::vector<Token> output;
    protocol::Sampling sampling;
    bool counts_prompt = false;  // for `progress`; the first unfinished one of each prompt does
  };

  const Choice& longest_choice() const;
  std::int64_t length_of(const Choice& choice) const;
  std::vector<Token> tokens_of(const Choice& choice) const;
  void settle_sampling(const protocol::Sampling& defaults);
  void check_tokens(const protocol::Hello& hello) const;

  const api::Request& request_;
  Prepared prepared_;
  std::vector<Choice> choices_;
  std::size_t unfinished_;
  std::vector<bool> started_;  // for each prompt, whether `usage_` has its cached tokens
  bool settled_ = false;
  api::Usage usage_;
  api::Usage progress_;
};

}  // namespace headgate::backends
