#include "engines/common/checkpoint/tokenizer_json.h"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

namespace headgate::engine {
namespace {

namespace json = boost::json;
using Kind = BpeTokenizer::Kind;

json::object byte_level(bool split) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", false},
          {"trim_offsets", false},
          {"use_regex", split}};
}

json::object pre_tokenizer(const BpeTokenizer& tokenizer) {
  json::array steps;
  if (tokenizer.split_digits) {
    steps.push_back(json::object{{"type", "Digits"}, {"individual_digits", true}});
  }
  if (!tokenizer.pattern.empty()) {
    steps.push_back(json::object{{"type", "Split"},
                                 {"pattern", json::object{{"Regex", tokenizer.pattern}}},
                                 {"behavior", "Isolated"},
                                 {"invert", false}});
  }
  steps.push_back(byte_level(tokenizer.pattern.empty()));
  return {{"type", "Sequence"}, {"pretokenizers", steps}};
}

json::object post_processor(const BpeTokenizer& tokenizer) {
  json::array pieces;
  json::object specials;
  const auto add_piece = [&](const char* kind, std::string_view id) {
    pieces.emplace_back(json::object_kind).get_object()[kind] =
        json::object{{"id", id}, {"type_id", 0}};
  };
  const auto add_token = [&](std::optional<Token> token) {
    if (token) {
      const std::string_view text = tokenizer.tokens[*token].text;
      add_piece("SpecialToken", text);
      specials[text] = json::object{{"id", text},
                                    {"ids", json::array(1, json::value(*token))},
                                    {"tokens", json::array(1, json::value(text))}};
    }
  };
  add_token(tokenizer.first);
  add_piece("Sequence", "A");
  add_token(tokenizer.last);
  json::object result = {
      {"type", "TemplateProcessing"}, {"single", pieces}, {"special_tokens", specials}};
  add_piece("Sequence", "B");
  result["pair"] = pieces;
  return result;
}

}  // namespace

std::string tokenizer_json(const BpeTokenizer& tokenizer) {
  // Added tokens that come before the last merged one must hold their numbers in the vocabulary.
  std::size_t listed = tokenizer.tokens.size();
  while (listed > 0 && tokenizer.tokens[listed - 1].kind != Kind::merged) {
    --listed;
  }
  json::object vocabulary;
  json::array added;
  vocabulary.reserve(listed);
  for (std::size_t id = 0; id < tokenizer.tokens.size(); ++id) {
    const auto& [text, kind] = tokenizer.tokens[id];
    if (id < listed) {
      vocabulary[text] = id;
    }
    if (kind != Kind::merged) {
      added.push_back(json::object{{"id", id},
                                   {"content", text},
                                   {"single_word", false},
                                   {"lstrip", false},
                                   {"rstrip", false},
                                   {"normalized", false},
                                   {"special", kind == Kind::control}});
    }
  }
  json::object model = {{"type", "BPE"}, {"ignore_merges", tokenizer.ignore_merges}};
  model["vocab"] = std::move(vocabulary);
  model["merges"] = json::array(tokenizer.merges.begin(), tokenizer.merges.end());
  json::object root = {{"version", "1.0"},
                       {"normalizer", nullptr},
                       {"pre_tokenizer", pre_tokenizer(tokenizer)},
                       {"post_processor", post_processor(tokenizer)},
                       {"decoder", byte_level(false)}};
  if (tokenizer.nfc) {
    root["normalizer"].emplace_object()["type"] = "NFC";
  }
  root["added_tokens"] = std::move(added);
  root["model"] = std::move(model);
  return json::serialize(root);
}

}  // namespace headgate::engine
