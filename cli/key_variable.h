// The option --key-env, which several commands have.
#pragma once

#include <cstddef>
#include <string>

namespace headgate::cli {

// Throws unless the environment variable holds a key that is fit for a header. The message repeats
// neither the key nor the name, which may be the key by mistake.
std::string key_in_variable(const std::string& variable, std::size_t shortest = 1);

}  // namespace headgate::cli
