// Unicode's Normalization Form C as the `tokenizers` library computes it, which is with the data
// of Unicode 9. Takes valid UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace headgate::text {

// Returns `text` itself if it has nothing to normalise, and otherwise a view of `storage`.
std::string_view nfc(std::string_view text, std::string& storage);

// The first position from `position` on at which text can be cut and each half normalised alone.
std::size_t next_nfc_boundary(std::string_view text, std::size_t position);

}  // namespace headgate::text
