// Rewrites a regular expression of tokenizer.json, which is written for Oniguruma with Unicode 16,
// so that PCRE2 matches the same text. Syntax whose meaning differs between the two, and that the
// rewriting does not cover, is refused.
#pragma once

#include <string>
#include <string_view>

namespace headgate::text {

// Throws TokenizerError.
std::string pcre2_pattern(std::string_view oniguruma_pattern);

}  // namespace headgate::text
