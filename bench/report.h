// Results for people and for programs. Neither form holds a prompt, an answer or a header.
#pragma once

#include <string>

#include "bench/rates.h"

namespace headgate::bench {

std::string to_table(const Results& results);
std::string to_json(const Results& results);

}  // namespace headgate::bench
