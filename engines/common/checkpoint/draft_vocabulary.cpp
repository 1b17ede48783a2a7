#include "engines/common/checkpoint/draft_vocabulary.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "engines/common/checkpoint/config.h"

namespace headgate::engine {
namespace {

enum Script : std::uint8_t { ascii, chinese, other_script, added, undescribed };

constexpr std::array<int, 5> quotas = {65536, 32768, 16384, max_vocabulary, 0};
constexpr int room = quotas[ascii] + quotas[chinese] + quotas[other_script];

// Byte-level BPE writes each byte as a character: 0xA1 to 0xFF, less 0xAD, as themselves, and the
// other bytes above ASCII as U+0122 onwards. Those take two bytes of `text`.
Script script_of(std::string_view text) {
  Script script = ascii;
  for (std::size_t i = 0; i + 1 < text.size(); ++i) {
    if (static_cast<std::uint8_t>(text[i]) < 0xC0) {
      continue;
    }
    const int point = ((text[i] & 0x1F) << 6) | (text[i + 1] & 0x3F);
    if (point >= 0xE4 && point <= 0xE9) {  // how UTF-8 starts U+4000 to U+9FFF
      return chinese;
    }
    script = point < 0x100 || point >= 0x122 ? other_script : script;
  }
  return script;
}

std::vector<Script> scripts_of(std::string_view tokenizer_json, int token_count) {
  std::vector<Script> scripts(token_count, undescribed);
  if (token_count <= room || tokenizer_json.empty()) {
    return scripts;
  }
  const auto note = [&](std::int64_t token, Script script) {
    if (token < token_count) {
      scripts[token] = script;
    }
  };
  const Settings tokenizer = Settings::parse(tokenizer_json, "the tokenizer");
  const Settings ids = tokenizer.child("model").child("vocab");
  for (const Settings::Key text : ids.keys()) {
    note(ids.integer(text, 0, max_vocabulary), script_of(text));
  }
  for (const Settings& token : tokenizer.children("added_tokens")) {
    note(token.integer("id", 0, max_vocabulary), added);
  }
  return scripts;
}

}  // namespace

std::vector<Token> draft_vocabulary(std::string_view tokenizer_json, int token_count) {
  const std::vector<Script> scripts = scripts_of(tokenizer_json, token_count);
  std::array left = quotas;
  std::vector<Token> taken;
  std::vector<Token> passed;
  for (Token token = 0; token < token_count; ++token) {
    (left[scripts[token]]-- > 0 ? taken : passed).push_back(token);
  }
  const auto more = std::clamp<std::ptrdiff_t>(room - std::ssize(taken), 0, std::ssize(passed));
  taken.insert(taken.end(), passed.begin(), passed.begin() + more);
  std::ranges::sort(taken);
  return taken;
}

}  // namespace headgate::engine
