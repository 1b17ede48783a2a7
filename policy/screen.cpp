#include "policy/screen.h"

#include <fmt/format.h>
#include <utf8proc.h>
#include <xxhash.h>

#include <array>
#include <charconv>
#include <deque>
#include <random>

#include "gateway/api/json.h"

namespace headgate::policy {
namespace {

// Each opens with a literal, which PCRE2 skips ahead to. docs/policy.md lists them.
constexpr std::array credentials{
    R"(-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY)",
    R"(PuTTY-User-Key-File-[0-9])",
    R"(AGE-SECRET-KEY-1[A-Z0-9]{58})",
    R"(A[KS]IA(?<![A-Z0-9]....)[A-Z0-9]{16}(?![A-Z0-9]))",
    R"(gh[pousr]_[A-Za-z0-9]{36})",
    R"(github_pat_[A-Za-z0-9_]{40})",
    R"(glpat-[A-Za-z0-9_-]{20})",
    R"(sk-(?<![A-Za-z0-9]...)(?=[A-Za-z_-]{0,60}[0-9])[A-Za-z0-9_-]{32})",
    R"(k_live_(?<=[sr].......)[A-Za-z0-9]{20})",
    R"(hf_(?<![A-Za-z0-9]...)[A-Za-z0-9]{34})",
    R"(npm_[A-Za-z0-9]{36})",
    R"(pypi-AgE[A-Za-z0-9_-]{50})",
    R"(AIza[A-Za-z0-9_-]{35})",
    R"(xox[abeprs]-[0-9]{1,20}-[A-Za-z0-9-]{10})",
    R"(eyJ(?<![A-Za-z0-9_-]...)[A-Za-z0-9_-]{8,}+\.eyJ[A-Za-z0-9_-]{8,}+\.[A-Za-z0-9_-]{16})",
    // A password in a URL, unless it is a placeholder: $VAR, {var}, <name>, *** or "password".
    R"(://[^\s/:@]{0,64}+:(?![$<{*]|%s@|(?i:pass(?:word)?)@)[^\s/@"']{3,128}+@[A-Za-z0-9\[])",
    R"((?i)authorization["']?\]?[ \t]{0,8}(?:=>|[:=,])[ \t]{0,8}["'`]?(?:(?:bearer|basic|token) )?)"
    R"((?=[a-z._+/-]{0,40}[0-9=])[a-z0-9._+/=-]{16})",
};

// A long value with letters and digits, given to a name that says what it is, in the notation of
// any common language: the name may be a subscript or have a type.
constexpr std::array secret_names{"api[_-]?key", "access[_-]?key", "secret(?:[_-]?key)?", "token",
                                  "password"};
constexpr const char* assignment =
    R"(["']?\]?(?::? ?&?(?:string|str))?[ \t]{0,8}(?::=|=>|[:=]|(?<=["']),)[ \t]{0,8}["'`]?)"
    R"((?=[a-z+/_-]{0,40}[0-9])(?=[0-9+/_-]{0,40}[a-z])[a-z0-9+/_-]{20})";

constexpr std::size_t remembered_texts = std::size_t{1} << 16;

// A configured key shorter than this would be found in innocent text.
constexpr std::size_t min_own_key = 8;
// Tool arguments are JSON inside a string, and may quote JSON in their turn.
constexpr int max_escape_depth = 3;

// The code unit of the \uXXXX that opens `text`, or -1.
std::int32_t code_unit(std::string_view text) {
  std::uint16_t unit = 0;
  const bool valid =
      text.size() >= 6 && text.starts_with("\\u") &&
      std::from_chars(text.data() + 2, text.data() + 6, unit, 16).ptr == text.data() + 6;
  return valid ? unit : -1;
}

// Undoes JSON's escapes in text that need not be JSON: arguments can be cut short.
std::string unescape(std::string_view text) {
  constexpr std::string_view letters = "nrt\"\\/";
  constexpr std::string_view meanings = "\n\r\t\"\\/";
  std::string plain;
  plain.reserve(text.size());
  while (!text.empty()) {
    std::size_t used = 1;
    if (std::int32_t code = code_unit(text); code >= 0) {
      used = 6;
      if (const auto low = code_unit(text.substr(6)); code >> 10 == 0x36 && low >> 10 == 0x37) {
        code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
        used = 12;
      }
      std::array<utf8proc_uint8_t, 4> bytes{};
      plain.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
    } else if (text[0] == '\\' && text.size() > 1 && letters.find(text[1]) != letters.npos) {
      plain += meanings[letters.find(text[1])];
      used = 2;
    } else {
      used = std::min(text.find('\\', 1), text.size());
      plain += text.substr(0, used);
    }
    text.remove_prefix(used);
  }
  return plain;
}

std::uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace

// The texts of one body that are not known to be clean. The body must outlive it.
class Screen::Reading {
 public:
  Reading(const Screen& screen, const api::Document& body, std::uint64_t cache_salt)
      : screen_(screen), seed_(screen.seed_ ^ cache_salt) {
    collect(api::Field(body));
  }

  std::span<const std::string_view> texts() const { return texts_; }

  void remember_as_clean() const {
    for (const XXH128_hash_t hash : hashes_) {
      place_of(hash).store(hash.high64, std::memory_order_relaxed);
    }
  }

 private:
  std::atomic<std::uint64_t>& place_of(XXH128_hash_t hash) const {
    return screen_.clean_[hash.low64 % remembered_texts];
  }

  void add(std::string_view text) {
    const XXH128_hash_t hash = XXH3_128bits_withSeed(text.data(), text.size(), seed_);
    if (place_of(hash).load(std::memory_order_relaxed) == hash.high64) {
      return;
    }
    hashes_.push_back(hash);
    texts_.push_back(text);
    for (int depth = 0; depth < max_escape_depth && text.find('\\') != text.npos; ++depth) {
      std::string plain = unescape(text);
      if (plain == text) {
        break;
      }
      text = texts_.emplace_back(made_.emplace_back(std::move(plain)));
    }
  }

  // A provider reads a message's parts as one text, so a secret may lie across two.
  void add_joined(const api::Field& parts) {
    std::vector<std::string_view> texts;
    for (const api::Field part : parts.items()) {
      if (const api::Field text = part.is_object() ? part["text"] : api::Field(); text.is_text()) {
        texts.push_back(text.text());
      }
    }
    if (texts.size() > 1) {
      add(made_.emplace_back(fmt::to_string(fmt::join(texts, ""))));
    }
  }

  void collect(const api::Field& value) {
    if (value.is_object()) {
      for (const api::Field member : value.members()) {
        add(member.key());
        collect(member);
      }
    } else if (value.is_array()) {
      for (const api::Field item : value.items()) {
        collect(item);
      }
      add_joined(value);
    } else if (value.is_text()) {
      add(value.text());
    } else if (value.is_number()) {
      add(value.raw());
    }
  }

  const Screen& screen_;
  std::uint64_t seed_;
  std::vector<std::string_view> texts_;
  std::deque<std::string> made_;  // those that the body does not hold as they are
  std::vector<XXH128_hash_t> hashes_;
};

std::vector<std::string> credential_patterns() {
  std::vector<std::string> patterns(credentials.begin(), credentials.end());
  for (const char* name : secret_names) {
    patterns.push_back(fmt::format("(?i){}{}", name, assignment));
  }
  return patterns;
}

Screen::Screen(const config::Config& config) : seed_(random_seed()), clean_(remembered_texts) {
  for (const config::Key& key : config.keys) {
    own_keys_.push_back(key.secret);
  }
  for (const config::Cloud& cloud : config.cloud) {
    own_keys_.push_back(cloud.endpoint.key);
  }
  for (const config::Engine& engine : config.engines) {
    own_keys_.push_back(engine.endpoint.key);
  }
  std::erase_if(own_keys_, [](const std::string& key) { return key.size() < min_own_key; });
  for (const std::string& expression : credential_patterns()) {
    rules_.push_back({config::Pattern::linear(expression), Hold::credential});
  }
  for (const std::string& expression : config.policy.keep_local) {
    rules_.push_back({config::Pattern(expression), Hold::pattern});
  }
}

std::optional<Hold> Screen::inspect(std::string_view body, std::uint64_t cache_salt) const {
  try {
    return inspect(api::Document(std::string(body)), cache_salt);
  } catch (const api::Error&) {
    return Hold::unscreened;
  }
}

std::optional<Hold> Screen::inspect(const api::Document& body, std::uint64_t cache_salt) const {
  const Reading reading(*this, body, cache_salt);
  const std::optional<Hold> hold = search(reading.texts());
  if (!hold) {
    reading.remember_as_clean();
  }
  return hold;
}

std::optional<Hold> Screen::search(std::span<const std::string_view> texts) const {
  for (const std::string& key : own_keys_) {
    for (const std::string_view text : texts) {
      if (text.find(key) != std::string::npos) {
        return Hold::credential;
      }
    }
  }
  for (const Rule& rule : rules_) {
    if (const config::Match match = rule.pattern.search(texts); match != config::Match::no) {
      return match == config::Match::yes ? rule.hold : Hold::unscreened;
    }
  }
  return std::nullopt;
}

}  // namespace headgate::policy
