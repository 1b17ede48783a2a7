// The input is text. Its tokens must spell its normal form, and hold no control token if a client
// wrote it.
#include <stdexcept>

#include "gateway/text/errors.h"
#include "gateway/text/tokenizer/nfc.h"
#include "gateway/text/tokenizer/tokenizer.h"
#include "tests/fuzz/target.h"
#include "tests/gateway/text/small_tokenizer.h"

namespace headgate::fuzz {

std::vector<std::string> seeds() {
  return {"<s>abc it's 12345 a word, words\r\n\n  [gap]  <think></s>",
          "e\u0323\u0301 \u212b \u1100\u1161\u11a8 中文 🦊 \u3000<think>\u0338",
          std::string(150, 'a') + "bcabc"};
}

bool run(std::string_view input) {
  static const text::Tokenizer tokenizer(text::read_tokenizer_json(text::small_tokenizer_json()),
                                         1 << 16);
  try {
    tokenizer.encode_raw(input);
  } catch (const text::InputError&) {
    return false;
  }
  std::string spelled;
  for (const Token token : tokenizer.encode({input, nullptr, text::Origin::client})) {
    if (token >= text::small::start && token <= text::small::think) {
      throw std::logic_error("a client spelled a control token");
    }
    spelled += tokenizer.vocabulary().bytes(token);
  }
  // An added word is matched before normalisation, and so keeps a mark from joining it.
  std::string ours;
  std::string theirs;
  if (text::nfc(spelled, ours) != text::nfc(input, theirs)) {
    throw std::logic_error("the tokens spell other text");
  }
  return true;
}

}  // namespace headgate::fuzz
