// What an API must supply: a way from its body to a Request, and from Events to its reply.
#pragma once

#include <memory>
#include <string>

#include "gateway/api/answer.h"
#include "gateway/api/error.h"

namespace headgate::api {

struct Route {
  std::string engine;
  std::string request_class;
  std::string reason;
  bool operator==(const Route&) const = default;
};

// Writes one reply. The streaming methods append server-sent events to `out`.
class Encoder {
 public:
  virtual ~Encoder() = default;

  virtual const std::string& id() const = 0;

  virtual std::string whole(const Answer& answer, const Usage& usage) = 0;

  virtual void event(const Event& event, std::string& out) = 0;
  virtual void keep_alive(std::string& out) = 0;
  virtual void end(const Usage& usage, std::string& out) = 0;
  virtual void fail(const Error& error, std::string& out) = 0;

  // For a stream whose headers left before its route was known: the last events then name it.
  virtual void name_route(const Route& route) = 0;
};

struct Dialect {
  // Throws an Error that names the field at fault.
  Request (*parse)(std::string body);
  std::unique_ptr<Encoder> (*encoder)(const Request& request, const std::string& model);
};

}  // namespace headgate::api
