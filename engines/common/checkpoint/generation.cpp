#include "engines/common/checkpoint/generation.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "engines/common/checkpoint/config.h"
#include "engines/common/checkpoint/file.h"

namespace headgate::engine {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

std::string read_chat_template(const fs::path& folder, const Settings& tokenizer_config) {
  constexpr Settings::Key key = "chat_template";
  if (const fs::path path = folder / "chat_template.jinja"; fs::exists(path)) {
    return read_text(path);
  }
  const Settings holder = tokenizer_config.has(key)
                              ? tokenizer_config
                              : Settings::read_optional(folder / "chat_template.json");
  if (!holder.has(key) || !holder.find(key)->is_array()) {
    return std::string(holder.text(key, ""));
  }
  for (const Settings& named : holder.children(key)) {
    if (named.text("name") == "default") {
      return std::string(named.text("template"));
    }
  }
  holder.reject(key, "one of the templates must be named default");
}

std::map<std::string, std::string> read_named_tokens(const fs::path& folder,
                                                     const Settings& tokenizer_config) {
  const Settings token_map = Settings::read_optional(folder / "special_tokens_map.json");
  // transformers prefers the map only in files from before added_tokens_decoder.
  const bool modern = tokenizer_config.has("added_tokens_decoder");
  std::map<std::string, std::string> tokens;
  for (const char* name : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                           "cls_token", "mask_token"}) {
    const bool mapped = token_map.has(name) && !(modern && tokenizer_config.has(name));
    const Settings& holder = mapped ? token_map : tokenizer_config;
    if (const json::value* token = holder.find(name)) {
      tokens[name] = token->is_object() ? holder.child(name).text("content") : holder.text(name);
    }
  }
  return tokens;
}

// tokenizer_config.json can add tokens that tokenizer.json lacks.
std::string with_added_tokens(std::string text, const Settings& tokenizer,
                              const Settings& decoder) {
  std::set<std::int64_t> present;
  for (const Settings& token : tokenizer.children("added_tokens")) {
    present.insert(token.integer("id", 0, max_vocabulary));
  }
  std::map<std::int64_t, json::object> missing;
  for (const Settings::Key key : decoder.keys()) {
    std::uint32_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) {
      decoder.reject(key, "its key must be a token's number");
    }
    if (!present.contains(id)) {
      const Settings token = decoder.child(key);
      json::object& entry = missing[id] = {{"id", id}, {"content", token.text("content")}};
      for (const char* flag : {"single_word", "lstrip", "rstrip", "special"}) {
        entry[flag] = token.flag(flag, false);
      }
      entry["normalized"] = token.flag("normalized", !token.flag("special", false));
    }
  }
  if (missing.empty()) {
    return text;
  }
  json::value document = json::parse(text);
  json::value& added = document.get_object()["added_tokens"];
  json::array& list = added.is_array() ? added.get_array() : added.emplace_array();
  for (auto& [id, entry] : missing) {
    list.emplace_back(std::move(entry));
  }
  return json::serialize(document);
}

// Sets the tokenizer and the count of tokens, and adds the end token to the stop tokens.
void read_tokenizer(const fs::path& path, const Settings& tokenizer_config, int vocabulary,
                    GenerationSettings& out) {
  const std::string text = read_text(path);
  Settings tokenizer = Settings::parse(text, path.string());
  out.text.tokenizer_json =
      with_added_tokens(text, tokenizer, tokenizer_config.child("added_tokens_decoder"));
  if (out.text.tokenizer_json != text) {
    tokenizer = Settings::parse(out.text.tokenizer_json, path.string());
  }
  const auto end_token = out.text.named_tokens.find("eos_token");
  const auto note = [&](std::string_view content, std::int64_t id) {
    out.token_count = std::max(out.token_count, static_cast<int>(id) + 1);
    if (end_token != out.text.named_tokens.end() && content == end_token->second) {
      out.stop_tokens.push_back(static_cast<Token>(id));
    }
  };
  const Settings ids = tokenizer.child("model").child("vocab");
  for (const Settings::Key token : ids.keys()) {
    note(token, ids.integer(token, 0, vocabulary - 1));
  }
  for (const Settings& token : tokenizer.children("added_tokens")) {
    // Fine-tuning sometimes adds a padding token and no row for it. It can never be sampled.
    if (const std::int64_t id = token.integer("id", 0, max_vocabulary); id < vocabulary) {
      note(token.text("content"), id);
    }
  }
  if (out.token_count == 0) {
    tokenizer.child("model").reject("vocab", "the model needs tokens");
  }
}

}  // namespace

protocol::Sampling read_sampling(const Settings& settings) {
  protocol::Sampling sampling;
  const auto read = [&](Settings::Key key, float& value, double least, double most) {
    value = static_cast<float>(settings.number(key, least, most, value));
  };
  read(settings.either({"temperature", "temp"}), sampling.temperature, 0, 100);
  read("top_p", sampling.top_p, 1e-9, 1);
  read("min_p", sampling.min_p, 0, 1);
  read(settings.either({"repetition_penalty", "penalty_repeat"}), sampling.repetition_penalty, 1e-3,
       100);
  read("presence_penalty", sampling.presence_penalty, -2, 2);
  read("frequency_penalty", sampling.frequency_penalty, -2, 2);
  sampling.top_k = std::max(0, static_cast<int>(settings.integer("top_k", -1, max_vocabulary, 0)));
  if (!settings.flag("do_sample", true)) {
    sampling.temperature = 0;
  }
  return sampling;
}

GenerationSettings read_generation(const fs::path& folder, const Settings& config, int vocabulary) {
  const Settings generation = Settings::read_optional(folder / "generation_config.json");
  const Settings tokenizer_config = Settings::read_optional(folder / "tokenizer_config.json");
  GenerationSettings out;
  out.default_sampling = read_sampling(generation);
  out.text.chat_template = read_chat_template(folder, tokenizer_config);
  out.text.named_tokens = read_named_tokens(folder, tokenizer_config);
  read_tokenizer(folder / "tokenizer.json", tokenizer_config, vocabulary, out);

  constexpr Settings::Key key = "eos_token_id";
  const Settings fallback = config.has(key) ? config : text_config(config);
  const Settings& holder = generation.has(key) ? generation : fallback;
  for (const std::int64_t token : holder.integers(key, 0, vocabulary - 1)) {
    out.stop_tokens.push_back(static_cast<Token>(token));
  }
  std::ranges::sort(out.stop_tokens);
  out.stop_tokens.erase(std::ranges::unique(out.stop_tokens).begin(), out.stop_tokens.end());
  return out;
}

}  // namespace headgate::engine
