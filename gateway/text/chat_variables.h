// A chat as the variables that transformers gives a template, with each string's origin marked.
#pragma once

#include <map>
#include <string>

#include "gateway/text/codec.h"
#include "gateway/text/jinja/value.h"

namespace headgate::text {

// Borrows the strings of its arguments. Throws InputError.
class ChatVariables {
 public:
  ChatVariables(const Chat& chat, const std::map<std::string, std::string>& named_tokens,
                jinja::Heap& heap);

  jinja::Dict get(bool add_generation_prompt) const {
    return add_generation_prompt ? with_ : without_;
  }

 private:
  jinja::Dict with_;
  jinja::Dict without_;
};

}  // namespace headgate::text
