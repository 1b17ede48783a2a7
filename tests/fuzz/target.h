// What a fuzz target defines. Declare it in a tests.cmake with headgate_fuzzer().
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace headgate::fuzz {

// Valid inputs to start from, made by our own code.
std::vector<std::string> seeds();

// Returns false if the product refuses the input with one of its documented errors. Any other
// exception, like a crash, is a finding.
bool run(std::string_view input);

}  // namespace headgate::fuzz
