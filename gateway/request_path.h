// The life of a request, from its body to its last event. request_path.cpp reads top to bottom.
#pragma once

#include <string_view>

#include "gateway/responder.h"
#include "gateway/services.h"

namespace headgate::gateway {

// One HTTP request to any endpoint.
struct Visit {
  Visit(Services& services, http::Exchange& exchange)
      : services(services), exchange(exchange), record(services.metrics) {}

  // Empty if the request has none of that name.
  std::string_view header(std::string_view name) const {
    return http::find_header(exchange.head().headers, name).value_or("");
  }

  Services& services;
  http::Exchange& exchange;
  policy::Caller caller;
  Record record;
  Responder responder{exchange, record};
};

// Serves an admitted caller's request for a completion. Throws api::Error for the client to see.
Task<> answer(Visit& visit, const api::Dialect& dialect);

}  // namespace headgate::gateway
