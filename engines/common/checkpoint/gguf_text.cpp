#include "engines/common/checkpoint/gguf_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <unordered_set>

#include "engines/common/checkpoint/file.h"
#include "engines/common/checkpoint/generation.h"
#include "engines/common/checkpoint/tokenizer_json.h"

namespace headgate::engine {
namespace {

using Key = Settings::Key;
using Kind = BpeTokenizer::Kind;

constexpr std::string_view llama3_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view qwen2_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view qwen35_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// GGUF keeps only a name for all that happens before merging. These are the rules of the
// tokenizer.json that each name stands for.
struct Family {
  std::string_view name;
  std::string_view pattern;
  bool split_digits = false;
  bool nfc = false;
  bool ignore_merges = false;
  bool adds_first = false;
};

constexpr auto families = std::to_array<Family>({
    {.name = "gpt-2"},
    {.name = "smollm", .split_digits = true},
    {.name = "llama-bpe", .pattern = llama3_words, .ignore_merges = true, .adds_first = true},
    {.name = "llama3", .pattern = llama3_words, .ignore_merges = true, .adds_first = true},
    {.name = "llama-v3", .pattern = llama3_words, .ignore_merges = true, .adds_first = true},
    {.name = "qwen2", .pattern = qwen2_words, .nfc = true},
    {.name = "deepseek-r1-qwen", .pattern = qwen2_words, .nfc = true},
    {.name = "qwen35", .pattern = qwen35_words, .nfc = true},
});

enum TokenType : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

// GGUF keeps one end token of the several that a model may have; the rest are known by their text.
constexpr auto end_texts = std::to_array<std::string_view>(
    {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"});

constexpr auto named_tokens = std::to_array<std::pair<const char*, Key>>({
    {"bos_token", "bos_token_id"},
    {"eos_token", "eos_token_id"},
    {"unk_token", "unknown_token_id"},
    {"sep_token", "seperator_token_id"},  // as GGUF spells it
    {"pad_token", "padding_token_id"},
    {"mask_token", "mask_token_id"},
});

// Without the unused ones that pad the end.
std::vector<BpeTokenizer::Entry> read_tokens(const Settings& settings, int vocabulary) {
  const std::vector<std::string_view> texts = settings.texts("tokens");
  std::vector<std::int64_t> types = settings.integers("token_type", normal, byte);
  if (types.size() != texts.size()) {
    settings.reject("token_type", fmt::format("there are {} tokens", texts.size()));
  }
  while (!types.empty() && types.back() == unused) {
    types.pop_back();
  }
  if (types.empty() || std::ssize(types) > vocabulary) {
    settings.reject("tokens", fmt::format("the embedding has rows for 1 to {} tokens", vocabulary));
  }
  std::vector<BpeTokenizer::Entry> tokens;
  std::unordered_set<std::string_view> seen(types.size());
  for (const std::int64_t type : types) {
    const std::string_view text = texts[tokens.size()];
    if (!seen.insert(text).second) {
      settings.reject("tokens", fmt::format("token {} repeats an earlier one", tokens.size()));
    }
    const Kind ordinary = type == user_defined ? Kind::added : Kind::merged;
    tokens.push_back({text, type == control || type == unknown ? Kind::control : ordinary});
  }
  return tokens;
}

Token token_at(const Settings& settings, Key key, const BpeTokenizer& tokenizer) {
  return static_cast<Token>(settings.integer(key, 0, std::ssize(tokenizer.tokens) - 1));
}

BpeTokenizer read_tokenizer(const Settings& settings, int vocabulary) {
  if (settings.text("model") != "gpt2") {
    settings.reject("model", "only byte-level BPE (gpt2) is supported");
  }
  const auto* family = std::ranges::find(families, settings.text("pre"), &Family::name);
  if (family == families.end()) {
    settings.reject("pre", "the supported ones are " + list_names(families, &Family::name));
  }
  for (const Key key : {"add_space_prefix", "normalizer.lowercase", "normalizer.strip_accents"}) {
    settings.allow_only(key, {"false"});
  }
  BpeTokenizer tokenizer{.tokens = read_tokens(settings, vocabulary),
                         .merges = settings.texts("merges"),
                         .pattern = family->pattern,
                         .split_digits = family->split_digits,
                         .nfc = settings.flag("normalizer.nfc", family->nfc),
                         .ignore_merges = family->ignore_merges};
  if (settings.flag("add_bos_token", family->adds_first)) {
    tokenizer.first = token_at(settings, "bos_token_id", tokenizer);
  }
  if (settings.flag("add_eos_token", false)) {
    tokenizer.last = token_at(settings, "eos_token_id", tokenizer);
  }
  return tokenizer;
}

std::vector<Token> read_stop_tokens(const Settings& settings, const BpeTokenizer& tokenizer) {
  std::set<Token> stops;
  for (const Key key : {"eos_token_id", "eot_token_id", "eom_token_id"}) {
    if (settings.has(key)) {
      stops.insert(token_at(settings, key, tokenizer));
    }
  }
  for (Token id = 0; id < std::ssize(tokenizer.tokens); ++id) {
    const auto& [text, kind] = tokenizer.tokens[id];
    if (kind == Kind::control && std::ranges::count(end_texts, text) > 0) {
      stops.insert(id);
    }
  }
  return {stops.begin(), stops.end()};
}

}  // namespace

GenerationSettings read_gguf_generation(const Settings& metadata, int vocabulary) {
  const Settings settings = metadata.prefixed("tokenizer.ggml.");
  const BpeTokenizer tokenizer = read_tokenizer(settings, vocabulary);
  GenerationSettings out;
  out.text.tokenizer_json = tokenizer_json(tokenizer);
  out.text.chat_template = metadata.text("tokenizer.chat_template", "");
  for (const auto& [name, key] : named_tokens) {
    if (settings.has(key)) {
      // Some files pad with a token that they mark as unused.
      const std::size_t id = settings.integer(key, 0, vocabulary - 1);
      if (id < tokenizer.tokens.size()) {
        out.text.named_tokens[name] = tokenizer.tokens[id].text;
      }
    }
  }
  out.default_sampling = read_sampling(metadata.prefixed("general.sampling."));
  out.stop_tokens = read_stop_tokens(settings, tokenizer);
  out.token_count = static_cast<int>(tokenizer.tokens.size());
  return out;
}

}  // namespace headgate::engine
