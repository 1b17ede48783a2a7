// From the address that a gateway listens on, which may be 0.0.0.0, to those that reach it.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"

namespace headgate::cli {

// Whether it stands for all of the machine's addresses.
bool is_wildcard(const std::string& host);

// Such as "http://127.0.0.1:8080", for a program on this machine.
std::string local_url(const config::Config& config);

// For its clients, the likeliest first: the names in its certificate, or else its addresses.
std::vector<std::string> client_urls(const config::Config& config);

}  // namespace headgate::cli
