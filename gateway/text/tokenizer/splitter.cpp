#include "gateway/text/tokenizer/splitter.h"

#include <fmt/core.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <memory>
#include <new>
#include <string>

#include "gateway/text/errors.h"
#include "gateway/text/tokenizer/pattern.h"

namespace headgate::text {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

[[noreturn]] void fail(std::string_view pattern, int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  throw TokenizerError(
      fmt::format("tokenizer.json: {} in the pattern {}", message.data(), pattern));
}

Owned<pcre2_code> compile(const std::string& original) {
  const std::string pattern = "(*LF)" + pcre2_pattern(original);
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                       PCRE2_UTF | PCRE2_NO_AUTO_CAPTURE, &error, &offset, nullptr),
                         pcre2_code_free);
  if (!code) {
    fail(original, error);
  }
  std::uint32_t matches_empty = 0;
  pcre2_pattern_info(code.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) {
    throw TokenizerError(fmt::format(
        "tokenizer.json: the pattern {} can match empty text, which is not supported", original));
  }
  if (error = pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE); error != 0) {
    fail(original, error);
  }
  return code;
}

}  // namespace

struct Splitter::Stage {
  SplitRule rule;
  Owned<pcre2_code> code;
};

// The state of one call of `split`.
class Splitter::Run {
 public:
  Run(std::size_t text_size, const WordSink& sink) : sink_(sink) {
    if (!match_ || !context_) {
      throw std::bad_alloc();
    }
    // Real patterns backtrack over a run of white space a few times, however long it is.
    pcre2_set_match_limit(context_.get(), static_cast<std::uint32_t>(100'000 + 16 * text_size));
  }

  void split(std::span<const Stage> stages, std::string_view text) {
    if (text.empty()) {
      return;
    }
    if (stages.empty()) {
      sink_(text);
    } else if (stages[0].rule.prefix_space && text[0] != ' ') {
      cut(stages[0], stages.subspan(1), std::string(" ").append(text));
    } else {
      cut(stages[0], stages.subspan(1), text);
    }
  }

 private:
  void cut(const Stage& stage, std::span<const Stage> later, std::string_view text) {
    for (std::size_t position = 0; position < text.size();) {
      const int result =
          pcre2_jit_match(stage.code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                          position, 0, match_.get(), context_.get());
      if (result < PCRE2_ERROR_NOMATCH) {
        fail(stage.rule.pattern, result);
      }
      const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
      const std::size_t begin = result < 0 ? text.size() : bounds[0];
      const std::size_t end = result < 0 ? text.size() : bounds[1];
      if (stage.rule.keep_gaps && begin > position) {
        split(later, text.substr(position, begin - position));
      }
      if (stage.rule.keep_matches) {
        split(later, text.substr(begin, end - begin));
      }
      position = end;
    }
  }

  const WordSink& sink_;
  Owned<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
};

Splitter::Splitter(std::span<const SplitRule> rules) {
  for (const SplitRule& rule : rules) {
    stages_.push_back({rule, compile(rule.pattern)});
  }
}

Splitter::~Splitter() = default;

void Splitter::split(std::string_view text, const WordSink& sink) const {
  Run(text.size(), sink).split(stages_, text);
}

}  // namespace headgate::text
