// A tokenizer for a model with random weights: a token for each byte, ChatML's control tokens, and
// made-up words to fill the vocabulary, so that sampling costs what it does in a real model.
#pragma once

#include <map>
#include <string>

namespace headgate::engine {

// Contents by file name.
std::map<std::string, std::string> random_tokenizer_files(int vocabulary);

}  // namespace headgate::engine
