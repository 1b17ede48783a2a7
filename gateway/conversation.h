// Which conversation a request belongs to. No API says so, but a client may name its session in a
// header, and each turn repeats the messages that opened the conversation.
#pragma once

#include <array>
#include <span>

#include "gateway/api/request.h"
#include "gateway/http/message.h"
#include "policy/egress.h"

namespace headgate::gateway {

// Marks differ from one caller to the next.
policy::Turn turn_of(const policy::Caller& caller, const http::Headers& headers,
                     const api::Request& request);

// The conversations whose last turn overflowed. One that is forgotten only comes home sooner.
class Absentees {
 public:
  bool includes(const policy::Turn& turn) const;
  void set(const policy::Turn& turn, bool away);

 private:
  std::array<policy::Mark, 4096> marks_{};  // each has one place, and takes it from any other
};

}  // namespace headgate::gateway
