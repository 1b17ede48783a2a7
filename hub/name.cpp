#include "hub/name.h"

#include <algorithm>

#include "gateway/text/printable.h"

namespace headgate::hub {
namespace {

// The hub's own rule. It bars "--", which stands for the slash in a cache folder's name.
bool is_name_part(std::string_view part) {
  const auto word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !part.empty() && part.size() <= 96 && word(part.front()) && word(part.back()) &&
         std::ranges::all_of(part, [&](char c) { return word(c) || c == '-' || c == '.'; }) &&
         part.find("--") == part.npos && part.find("..") == part.npos;
}

// Moves what follows the first `mark` from `text` to `suffix`. False if that is not a safe name.
bool take_suffix(std::string_view& text, char mark, std::string& suffix) {
  const std::size_t at = text.find(mark);
  if (at == text.npos) {
    return true;
  }
  suffix = text.substr(at + 1);
  text = text.substr(0, at);
  return is_safe_path(suffix);
}

}  // namespace

std::optional<ModelName> parse_name(std::string_view text) {
  ModelName name;
  if (!take_suffix(text, ':', name.quantisation) || !take_suffix(text, '@', name.revision)) {
    return std::nullopt;
  }
  const std::size_t slash = text.find('/');
  if (slash == text.npos || !is_name_part(text.substr(0, slash)) ||
      !is_name_part(text.substr(slash + 1))) {
    return std::nullopt;
  }
  name.repository = text;
  return name;
}

bool is_safe_path(std::string_view path) {
  if (path.find('\\') != path.npos || text::printable(path) != path) {
    return false;
  }
  for (std::size_t start = 0; start <= path.size();) {
    const std::string_view part = path.substr(start, path.find('/', start) - start);
    if (part.empty() || part == "." || part == "..") {
      return false;
    }
    start += part.size() + 1;
  }
  return true;
}

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

std::string excerpt(std::string_view said) {
  return text::printable(said.substr(0, 300));
}

}  // namespace headgate::hub
