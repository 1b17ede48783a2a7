// Text that remembers who wrote each byte, so that only a template can spell a control token.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace headgate::text {

// In rising order of trust.
enum class Origin : std::uint8_t {
  client,  // holds no control tokens
  model,   // an earlier answer: holds those that answers show, such as <think>
  author,  // the template's own text, or a raw prompt: holds any
};

// A view: it owns neither the bytes nor their origins.
struct MarkedText {
  std::string_view bytes;
  const Origin* origins = nullptr;  // one for each byte, or null if all are `uniform`
  Origin uniform = Origin::author;

  Origin origin(std::size_t index) const { return origins != nullptr ? origins[index] : uniform; }

  MarkedText slice(std::size_t begin, std::size_t end) const {
    return {bytes.substr(begin, end - begin), origins != nullptr ? origins + begin : nullptr,
            uniform};
  }
};

// The longest text that a template may produce or the tokenizer takes.
inline constexpr std::size_t max_text_bytes = std::size_t{64} << 20;

}  // namespace headgate::text
