#include "engines/tp-general/policy.h"

#include <algorithm>

namespace headgate::engine {
namespace {

using namespace std::chrono_literals;

class TpGeneral final : public Policy {
 public:
  std::string_view name() const override { return "tp-general"; }
  int default_concurrency() const override { return 16; }
  int most_prefill_tokens() const override { return 2048; }

  // Prompts get most of the time, but running streams still make a token every few steps' time.
  double prefill_budget(const Pace& pace, int decoding) const override {
    return decoding > 0 ? std::max(48.0, 6 * pace.decode_step / pace.prefill_token)
                        : std::max(192.0, 500ms / pace.prefill_token);
  }

  // Chats first, and then the shortest prompts, one after another: all at once, each would finish
  // as late as the last.
  Seconds delay(RequestClass request_class, Seconds prefill_time) const override {
    return (request_class == RequestClass::agent ? 10s : 0s) + 2 * prefill_time;
  }
};

}  // namespace

const Policy& tp_general_policy() {
  static const TpGeneral policy;
  return policy;
}

}  // namespace headgate::engine
