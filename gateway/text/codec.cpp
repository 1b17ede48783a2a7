#include "gateway/text/codec.h"

#include <algorithm>
#include <map>

#include "gateway/text/chat_variables.h"
#include "gateway/text/jinja/parser.h"
#include "gateway/text/jinja/renderer.h"
#include "gateway/text/tokenizer/tokenizer.h"

namespace headgate::text {

struct Codec::Parts {
  explicit Parts(const protocol::TextAssets& assets)
      : chat_template(assets.chat_template.empty() ? nullptr : jinja::parse(assets.chat_template)),
        tokenizer(read_tokenizer_json(assets.tokenizer_json)),
        named_tokens(assets.named_tokens) {}

  MarkedText render(const jinja::Dict& variables, jinja::Heap& heap) const {
    if (!chat_template) {
      throw TemplateError("this model has no chat template; send it a plain prompt");
    }
    return jinja::render(*chat_template, variables, heap).marked();
  }

  std::unique_ptr<const jinja::Program> chat_template;
  Tokenizer tokenizer;
  std::map<std::string, std::string> named_tokens;
};

Codec::Codec(const protocol::TextAssets& assets) : parts_(std::make_unique<Parts>(assets)) {}
Codec::Codec(Codec&&) noexcept = default;
Codec& Codec::operator=(Codec&&) noexcept = default;
Codec::~Codec() = default;

bool Codec::has_chat_template() const {
  return parts_->chat_template != nullptr;
}

Prompt Codec::encode_chat(const Chat& chat) const {
  jinja::Heap heap;
  const ChatVariables variables(chat, parts_->named_tokens, heap);
  const auto encode = [&](bool add_generation_prompt) {
    return parts_->tokenizer.encode(parts_->render(variables.get(add_generation_prompt), heap));
  };
  Prompt prompt{.tokens = encode(chat.add_generation_prompt)};
  prompt.messages_end = static_cast<std::int32_t>(prompt.tokens.size());
  if (!chat.add_generation_prompt) {
    return prompt;
  }
  // Only the template knows where its generation prompt starts. The passages are cached by now.
  try {
    const std::vector<Token> messages = encode(false);
    const auto end = std::ranges::mismatch(prompt.tokens, messages).in1;
    prompt.messages_end = static_cast<std::int32_t>(end - prompt.tokens.begin());
  } catch (const TemplateRefusal&) {
    // A template that insists on its generation prompt shows no boundary before it.
    return prompt;
  }
  return prompt;
}

std::string Codec::render_chat(const Chat& chat) const {
  jinja::Heap heap;
  const ChatVariables variables(chat, parts_->named_tokens, heap);
  return std::string(parts_->render(variables.get(chat.add_generation_prompt), heap).bytes);
}

std::vector<Token> Codec::encode_text(std::string_view text) const {
  return parts_->tokenizer.encode_raw(text);
}

std::int32_t Codec::vocabulary_size() const {
  return parts_->tokenizer.vocabulary().size();
}

std::string_view Codec::token_bytes(Token token) const {
  return parts_->tokenizer.vocabulary().bytes(token);
}

bool Codec::is_special(Token token) const {
  return parts_->tokenizer.is_special(token);
}

}  // namespace headgate::text
