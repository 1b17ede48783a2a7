#include "gateway/text/tokenizer/pattern.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "gateway/text/errors.h"

namespace headgate::text {
namespace {

struct Addition {
  std::string_view category;
  unsigned first;
  unsigned last;
};

// The characters of Unicode 15 to 16, which PCRE2 lacks before version 10.45.
constexpr auto additions = std::to_array<Addition>({
    {"Lu", 0x1C89, 0x1C89},   {"Lu", 0xA7CB, 0xA7CC},   {"Lu", 0xA7DA, 0xA7DA},
    {"Lu", 0xA7DC, 0xA7DC},   {"Lu", 0x10D50, 0x10D65}, {"Ll", 0x1C8A, 0x1C8A},
    {"Ll", 0xA7CD, 0xA7CD},   {"Ll", 0xA7DB, 0xA7DB},   {"Ll", 0x10D70, 0x10D85},
    {"Ll", 0x1DF25, 0x1DF2A}, {"Lm", 0x10D4E, 0x10D4E}, {"Lm", 0x10D6F, 0x10D6F},
    {"Lm", 0x16D40, 0x16D42}, {"Lm", 0x16D6B, 0x16D6C}, {"Lm", 0x1E030, 0x1E06D},
    {"Lm", 0x1E4EB, 0x1E4EB}, {"Lo", 0x105C0, 0x105F3}, {"Lo", 0x10D4A, 0x10D4D},
    {"Lo", 0x10D4F, 0x10D4F}, {"Lo", 0x10EC2, 0x10EC4}, {"Lo", 0x1123F, 0x11240},
    {"Lo", 0x11380, 0x11389}, {"Lo", 0x1138B, 0x1138B}, {"Lo", 0x1138E, 0x1138E},
    {"Lo", 0x11390, 0x113B5}, {"Lo", 0x113B7, 0x113B7}, {"Lo", 0x113D1, 0x113D1},
    {"Lo", 0x113D3, 0x113D3}, {"Lo", 0x11BC0, 0x11BE0}, {"Lo", 0x11F02, 0x11F02},
    {"Lo", 0x11F04, 0x11F10}, {"Lo", 0x11F12, 0x11F33}, {"Lo", 0x1342F, 0x1342F},
    {"Lo", 0x13441, 0x13446}, {"Lo", 0x13460, 0x143FA}, {"Lo", 0x16100, 0x1611D},
    {"Lo", 0x16D43, 0x16D6A}, {"Lo", 0x18CFF, 0x18CFF}, {"Lo", 0x1B132, 0x1B132},
    {"Lo", 0x1B155, 0x1B155}, {"Lo", 0x1E4D0, 0x1E4EA}, {"Lo", 0x1E5D0, 0x1E5ED},
    {"Lo", 0x1E5F0, 0x1E5F0}, {"Lo", 0x2B739, 0x2B739}, {"Lo", 0x2EBF0, 0x2EE5D},
    {"Lo", 0x31350, 0x323AF}, {"Mn", 0x897, 0x897},     {"Mn", 0xECE, 0xECE},
    {"Mn", 0x10D69, 0x10D6D}, {"Mn", 0x10EFC, 0x10EFF}, {"Mn", 0x11241, 0x11241},
    {"Mn", 0x113BB, 0x113C0}, {"Mn", 0x113CE, 0x113CE}, {"Mn", 0x113D0, 0x113D0},
    {"Mn", 0x113D2, 0x113D2}, {"Mn", 0x113E1, 0x113E2}, {"Mn", 0x11F00, 0x11F01},
    {"Mn", 0x11F36, 0x11F3A}, {"Mn", 0x11F40, 0x11F40}, {"Mn", 0x11F42, 0x11F42},
    {"Mn", 0x11F5A, 0x11F5A}, {"Mn", 0x13440, 0x13440}, {"Mn", 0x13447, 0x13455},
    {"Mn", 0x1611E, 0x16129}, {"Mn", 0x1612D, 0x1612F}, {"Mn", 0x1E08F, 0x1E08F},
    {"Mn", 0x1E4EC, 0x1E4EF}, {"Mn", 0x1E5EE, 0x1E5EF}, {"Mc", 0xCF3, 0xCF3},
    {"Mc", 0x113B8, 0x113BA}, {"Mc", 0x113C2, 0x113C2}, {"Mc", 0x113C5, 0x113C5},
    {"Mc", 0x113C7, 0x113CA}, {"Mc", 0x113CC, 0x113CD}, {"Mc", 0x113CF, 0x113CF},
    {"Mc", 0x11F03, 0x11F03}, {"Mc", 0x11F34, 0x11F35}, {"Mc", 0x11F3E, 0x11F3F},
    {"Mc", 0x11F41, 0x11F41}, {"Mc", 0x1612A, 0x1612C}, {"Nd", 0x10D40, 0x10D49},
    {"Nd", 0x116D0, 0x116E3}, {"Nd", 0x11BF0, 0x11BF9}, {"Nd", 0x11F50, 0x11F59},
    {"Nd", 0x16130, 0x16139}, {"Nd", 0x16D70, 0x16D79}, {"Nd", 0x1CCF0, 0x1CCF9},
    {"Nd", 0x1E4F0, 0x1E4F9}, {"Nd", 0x1E5F1, 0x1E5FA}, {"No", 0x1D2C0, 0x1D2D3},
    {"Pd", 0x10D6E, 0x10D6E}, {"Po", 0x1B4E, 0x1B4F},   {"Po", 0x1B7F, 0x1B7F},
    {"Po", 0x113D4, 0x113D5}, {"Po", 0x113D7, 0x113D8}, {"Po", 0x11B00, 0x11B09},
    {"Po", 0x11BE1, 0x11BE1}, {"Po", 0x11F43, 0x11F4F}, {"Po", 0x16D6D, 0x16D6F},
    {"Po", 0x1E5FF, 0x1E5FF}, {"Sm", 0x10D8E, 0x10D8F}, {"So", 0x2427, 0x2429},
    {"So", 0x2FFC, 0x2FFF},   {"So", 0x31E4, 0x31E5},   {"So", 0x31EF, 0x31EF},
    {"So", 0x1CC00, 0x1CCEF}, {"So", 0x1CD00, 0x1CEB3}, {"So", 0x1F6DC, 0x1F6DC},
    {"So", 0x1F774, 0x1F776}, {"So", 0x1F77B, 0x1F77F}, {"So", 0x1F7D9, 0x1F7D9},
    {"So", 0x1F8B2, 0x1F8BB}, {"So", 0x1F8C0, 0x1F8C1}, {"So", 0x1FA75, 0x1FA77},
    {"So", 0x1FA87, 0x1FA89}, {"So", 0x1FA8F, 0x1FA8F}, {"So", 0x1FAAD, 0x1FAAF},
    {"So", 0x1FABB, 0x1FABF}, {"So", 0x1FAC6, 0x1FAC6}, {"So", 0x1FACE, 0x1FACF},
    {"So", 0x1FADA, 0x1FADC}, {"So", 0x1FADF, 0x1FADF}, {"So", 0x1FAE8, 0x1FAE9},
    {"So", 0x1FAF7, 0x1FAF8}, {"So", 0x1FBCB, 0x1FBEF}, {"Cf", 0x13439, 0x1343F},
});

constexpr std::string_view categories =
    " L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z Zs Zl Zp Cc "
    "Cf ";

// PCRE2's own \s also takes U+180E.
constexpr std::string_view spaces = R"(\t-\r\x{85}\p{Z})";
constexpr std::string_view non_spaces =
    R"(\x{0}-\x{8}\x{E}-\x{1F}\x{21}-\x{84}\x{86}-\x{9F}\x{A1}-\x{167F}\x{1681}-\x{1FFF})"
    R"(\x{200B}-\x{2027}\x{202A}-\x{202E}\x{2030}-\x{205E}\x{2060}-\x{2FFF}\x{3001}-\x{10FFFF})";

std::string category_members(std::string_view name) {
  std::string members = fmt::format("\\p{{{}}}", name);
  for (const auto& [category, first, last] : additions) {
    if (category.starts_with(name)) {
      members += fmt::format("\\x{{{:X}}}-\\x{{{:X}}}", first, last);
    }
  }
  return members;
}

class Rewriter {
 public:
  explicit Rewriter(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  std::string run() {
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        escape();
      } else if (in_class_) {
        class_member();
      } else {
        atom();
      }
    }
    return result_;
  }

 private:
  [[noreturn]] void refuse(std::size_t size) const {
    throw TokenizerError(fmt::format(R"(tokenizer.json: "{}" is not supported in the pattern {})",
                                     rest_.substr(0, size), pattern_));
  }

  void copy(std::size_t size) { replace(size, rest_.substr(0, size)); }

  void replace(std::size_t size, std::string_view text) {
    result_ += text;
    rest_.remove_prefix(size);
  }

  void replace_by_set(std::size_t size, std::string_view members, bool negated = false) {
    if (in_class_ && negated) {
      refuse(size);
    }
    replace(size,
            in_class_ ? std::string(members) : fmt::format("[{}{}]", negated ? "^" : "", members));
  }

  // The size of the text up to and with the next closing brace.
  std::size_t through_brace() const {
    const std::size_t brace = rest_.find('}');
    if (brace == std::string_view::npos) {
      refuse(rest_.size());
    }
    return brace + 1;
  }

  void escape() {
    const char letter = rest_.size() > 1 ? rest_[1] : '?';
    if (letter == 's' || letter == 'S') {
      replace_by_set(2, letter == 's' ? spaces : non_spaces);
    } else if (letter == 'd' || letter == 'D') {
      replace_by_set(2, category_members("Nd"), letter == 'D');
    } else if (rest_.starts_with("\\p{") || rest_.starts_with("\\P{")) {
      const std::size_t size = through_brace();
      const std::string_view name = rest_.substr(3, size - 4);
      if (categories.find(fmt::format(" {} ", name)) == std::string_view::npos) {
        refuse(size);
      }
      replace_by_set(size, category_members(name), letter == 'P');
    } else if (rest_.starts_with("\\x{")) {
      copy(through_brace());
    } else if (rest_.size() > 1 &&
               (std::isalnum(static_cast<unsigned char>(letter)) == 0 ||
                std::string_view("rntf").find(letter) != std::string_view::npos)) {
      copy(2);
    } else {
      refuse(2);
    }
  }

  // Oniguruma nests and intersects classes; PCRE2 would take both as plain characters.
  void class_member() {
    if (rest_[0] == '[' || rest_.starts_with("&&")) {
      refuse(2);
    }
    in_class_ = rest_[0] != ']';
    copy(1);
  }

  void atom() {
    if (rest_[0] == '[') {
      in_class_ = true;
      copy(rest_.starts_with("[^") ? 2 : 1);
      if (rest_.starts_with(']')) {
        copy(1);
      }
    } else if (rest_[0] == '{') {
      // To Oniguruma, {,n} is a count, and a + or ? after a count may be a second one.
      const std::size_t size = through_brace();
      if (rest_[1] == ',' || rest_.find_first_not_of("0123456789,", 1) != size - 1 ||
          rest_.find_first_of("+?", size) == size) {
        refuse(size + 1);
      }
      copy(size);
    } else if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
      constexpr std::array groups{"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
      if (std::ranges::none_of(groups,
                               [&](const char* group) { return rest_.starts_with(group); })) {
        refuse(3);
      }
      copy(2);
    } else if (rest_[0] == '^' || rest_[0] == '$') {
      refuse(1);
    } else {
      copy(1);
    }
  }

  std::string_view pattern_;
  std::string_view rest_;
  std::string result_;
  bool in_class_ = false;
};

}  // namespace

std::string pcre2_pattern(std::string_view oniguruma_pattern) {
  constexpr std::size_t max_pattern_bytes = 4096;
  if (oniguruma_pattern.size() > max_pattern_bytes) {
    throw TokenizerError(
        fmt::format("tokenizer.json: a pattern is longer than {} bytes", max_pattern_bytes));
  }
  return Rewriter(oniguruma_pattern).run();
}

}  // namespace headgate::text
