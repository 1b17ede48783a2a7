#include "tests/gateway/text/small_tokenizer.h"

#include <fmt/core.h>

namespace headgate::text {

std::string small_tokenizer_json() {
  std::string bytes;
  for (int byte = 0, spare = 0x100; byte < 0x100; ++byte) {
    const bool hidden = byte <= 0x20 || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD;
    bytes += fmt::format(R"("\u{:04x}":{},)", hidden ? spare++ : byte, byte);
  }
  return R"json({
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": false},
      {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex":
        "(?i:'s|'ll)|[^\\r\\n\\p{L}]?[\\p{L}\\p{M}]+|\\p{N}{1,3}|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
    "post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"<s>": {"ids": [260]}}},
    "decoder": {"type": "ByteLevel"},
    "added_tokens": [
      {"id": 260, "content": "<s>", "special": true},
      {"id": 261, "content": "</s>", "special": true},
      {"id": 262, "content": "<think>", "normalized": true},
      {"id": 263, "content": "word", "single_word": true},
      {"id": 264, "content": "[gap]", "lstrip": true, "rstrip": true}],
    "model": {"type": "BPE", "ignore_merges": false,
      "merges": ["ab c", ["a", "b"], "a a", "aa aa"],
      "vocab": {)json" +
         bytes + R"("ab": 256, "abc": 257, "aa": 258, "aaaa": 259}}})";
}

}  // namespace headgate::text
