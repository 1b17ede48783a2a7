// Cuts text into the words that are encoded one by one.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "gateway/text/tokenizer/description.h"

namespace headgate::text {

// Thread-safe.
class Splitter {
 public:
  using WordSink = std::function<void(std::string_view)>;

  // Each rule cuts the pieces of the rule before it. Throws TokenizerError.
  explicit Splitter(std::span<const SplitRule> rules);
  ~Splitter();

  // Takes valid UTF-8. Throws TokenizerError if a pattern backtracks without end.
  void split(std::string_view text, const WordSink& sink) const;

 private:
  struct Stage;
  class Run;
  std::vector<Stage> stages_;
};

}  // namespace headgate::text
