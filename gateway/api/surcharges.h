// What a paid server could bill beyond the plain price of the tokens that the budget reserves.
//
// Only known surcharges are stopped: a field that we do not know passes through.
#pragma once

#include <string_view>

#include "gateway/api/upstream_parts.h"

namespace headgate::api {

// Whether a member of the client's body is one, and can simply stay behind.
bool is_surcharged(std::string_view key);

// Those that cannot.
struct Surcharges {
  Lack lack;                    // why the request may not go to that server at all
  bool asks_for_cache = false;  // whose writes can cost more than other input
};

// None unless the server is paid. Reads the client's body once, and no text inside it.
Surcharges find_surcharges(const Request& request, const Upstream& upstream);

}  // namespace headgate::api
