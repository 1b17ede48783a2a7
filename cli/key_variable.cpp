#include "cli/key_variable.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "config/config.h"

namespace headgate::cli {

std::string key_in_variable(const std::string& variable, std::size_t shortest) {
  const char* value = std::getenv(variable.c_str());
  std::string key = value != nullptr ? value : "";
  const auto visible = [](unsigned char c) { return std::isgraph(c) != 0; };
  if (key.size() < shortest || !std::ranges::all_of(key, visible)) {
    throw config::Error(fmt::format(
        "--key-env takes the name of an environment variable that holds a key{}, with no blank",
        shortest > 1 ? fmt::format(" of at least {} characters", shortest) : ""));
  }
  return key;
}

}  // namespace headgate::cli
