#include "engines/common/checkpoint/random_tokenizer.h"

#include <array>
#include <vector>

#include "engines/common/checkpoint/file.h"
#include "engines/common/checkpoint/tokenizer_json.h"

namespace headgate::engine {
namespace {

constexpr auto control_tokens = std::to_array<std::string_view>({"<|im_start|>", "<|im_end|>"});

constexpr std::string_view tokenizer_config =
    R"({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"})";

constexpr std::string_view chat_template = R"({% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
)";

// Byte-level BPE writes a byte that Latin-1 prints as itself, and the others as U+0100 onwards.
std::vector<std::string> byte_tokens() {
  std::vector<std::string> tokens;
  int spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool prints = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int point = prints ? byte : spare++;
    tokens.push_back(point < 0x80 ? std::string(1, static_cast<char>(point))
                                  : std::string{static_cast<char>(0xC0 | (point >> 6)),
                                                static_cast<char>(0x80 | (point & 0x3F))});
  }
  return tokens;
}

}  // namespace

std::map<std::string, std::string> random_tokenizer_files(int vocabulary) {
  std::vector<std::string> texts = byte_tokens();
  if (const std::size_t least = texts.size() + control_tokens.size();
      std::cmp_less(vocabulary, least)) {
    refuse("vocab_size is {}, but a tokenizer needs {} or more", vocabulary, least);
  }
  // No merge leads to a word, so a prompt has as many tokens as bytes.
  for (int word = 0; std::cmp_less(texts.size() + control_tokens.size(), vocabulary); ++word) {
    std::string text = texts[' '];
    for (int rest = word; rest >= 0; rest = rest / 26 - 1) {
      text += static_cast<char>('a' + rest % 26);
    }
    texts.push_back(text);
  }
  BpeTokenizer tokenizer;
  for (const std::string& text : texts) {
    tokenizer.tokens.push_back({text});
  }
  for (const std::string_view text : control_tokens) {
    tokenizer.tokens.push_back({text, BpeTokenizer::Kind::control});
  }
  return {{"tokenizer.json", tokenizer_json(tokenizer)},
          {"tokenizer_config.json", std::string(tokenizer_config)},
          {"chat_template.jinja", std::string(chat_template)}};
}

}  // namespace headgate::engine
