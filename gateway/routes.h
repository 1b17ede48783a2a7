// The endpoints. Each is closed to callers that policy does not admit, unless it is marked open.
#pragma once

#include "gateway/http/server.h"

namespace headgate::gateway {

struct Services;

http::Service routes(Services& services);

}  // namespace headgate::gateway
