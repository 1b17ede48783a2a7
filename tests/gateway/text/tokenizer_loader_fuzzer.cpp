// The input is a tokenizer.json. What loads must also encode, to tokens that exist.
#include <stdexcept>

#include "gateway/text/errors.h"
#include "gateway/text/tokenizer/tokenizer.h"
#include "tests/fuzz/target.h"
#include "tests/gateway/text/small_tokenizer.h"

namespace headgate::fuzz {

std::vector<std::string> seeds() {
  return {
      text::small_tokenizer_json(),
      R"({"pre_tokenizer":{"type":"ByteLevel"},"added_tokens":[{"id":1,"content":"b"}],)"
      R"("model":{"vocab":{"a":0,"b":1,"ab":2},"merges":["a b"],"ignore_merges":true}})",
      R"({"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","invert":true,)"
      R"("behavior":"Removed","pattern":{"Regex":"[^\\s\\d]+|\\x{e9}(?<!b)|\\P{Lu}{2}|."}},)"
      R"({"type":"Split","behavior":"Isolated","pattern":{"String":"b"}},{"type":"ByteLevel"}]},)"
      R"("model":{"vocab":{"a":0,"aa":1},"merges":[["a","a"]],"dropout":0.0}})"};
}

bool run(std::string_view input) {
  try {
    const text::Tokenizer tokenizer(text::read_tokenizer_json(input));
    const std::string sample =
        "<s>abc word 12 e\u0301 中🦊\n [gap] <think>" + std::string(120, 'a');
    for (const Token token : tokenizer.encode_raw(sample)) {
      if (tokenizer.vocabulary().bytes(token).empty()) {
        throw std::logic_error("a token without bytes");
      }
    }
    return true;
  } catch (const text::TokenizerError&) {
    return false;
  }
}

}  // namespace headgate::fuzz
