// The ways in which turning a request into tokens can fail.
#pragma once

#include <stdexcept>

namespace headgate::text {

// A tokenizer.json that is malformed or asks for something unsupported. The message names it.
class TokenizerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Input that no model could take, such as invalid UTF-8 or JSON nested past the limit.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A template that cannot be parsed, or that fails or passes a bound on this input. The message
// names the line.
class TemplateError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The template called raise_exception: it refuses this conversation, in its own words.
class TemplateRefusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace headgate::text
